# gait-jax run --config deepgaitv2_casia_b_cpu
# About three CPU minutes. It shows that the network learns, and is not a baseline.
summary: A narrow DeepGaitV2, briefly trained on half-size frames and scored on 6 held-out identities
data: {name: casia_b, size: [32, 22], holdout: 6}
train: {steps: 250, people: 8, walks: 4, frames: 6, ordered: true}
method:
  name: deepgaitv2
  widths: [8, 16, 32, 32]
  parts: 8
  features: 32
  optimizer: {kind: adam, rate: 3e-3, schedule: one_cycle}
