# gait-jax run --config gaitpart_casia_b_cpu
# About three CPU minutes. It shows that the network learns, and is not a baseline.
summary: A narrow GaitPart, briefly trained on half-size frames and scored on 6 held-out identities
data: {name: casia_b, size: [32, 22], holdout: 6}
train: {steps: 250, people: 8, walks: 4, frames: 6, ordered: true}
method:
  name: gaitpart
  layers:
    - {width: 16, pool: true}
    - {width: 32, strips: 2}
    - {width: 32, strips: 2, pool: true}
    - {width: 64, strips: 4}
  parts: 8
  features: 32
  optimizer: {rate: 3e-3, schedule: one_cycle}
