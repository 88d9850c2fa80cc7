# gait-jax run --config osnet_market1501_cpu
# A few minutes on two cores. It shows that the method learns, and is scored on held-out identities.
extends: osnet_x0_25_market1501
summary: OSNet at quarter width on quarter-size images, briefly and from random weights
data: {size: [64, 32], holdout: 100}
train: {steps: 300, people: 64}
method:
  classifier_only: 0
  distance: cosine
  optimizer: {rate: 2e-3, warmup: 0.05, schedule: trapezoid, drops: []}
