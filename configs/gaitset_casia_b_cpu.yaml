# gait-jax run --config gaitset_casia_b_cpu
# About three CPU minutes. It shows that the network learns, and is not a baseline.
summary: A narrow GaitSet, briefly trained on half-size frames and scored on 6 held-out identities
data: {name: casia_b, size: [32, 22], holdout: 6}
train: {steps: 250, people: 8, walks: 4, frames: 6}
method:
  name: gaitset
  widths: [16, 32, 32]
  pyramid: [8, 4]
  features: 32
  optimizer: {kind: adam, rate: 3e-3, schedule: one_cycle}
