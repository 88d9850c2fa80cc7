# gait-jax run --config gaitgl_casia_b_cpu
# About three CPU minutes. It shows that the network learns, and is not a baseline.
summary: A narrow GaitGL, briefly trained on quarter-size frames and scored on 6 held-out identities
data: {name: casia_b, size: [16, 11], holdout: 6}
train: {steps: 400, people: 8, walks: 4, frames: 6, ordered: true}
method:
  name: gaitgl
  widths: [8, 8, 16]
  strips: 4
  parts: 16
  optimizer: {kind: adam, rate: 1e-2, schedule: one_cycle}
