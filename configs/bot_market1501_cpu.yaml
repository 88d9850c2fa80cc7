# gait-jax run --config bot_market1501_cpu
# A few minutes on two cores. It shows that the method learns, and is scored on held-out identities.
extends: bot_market1501
summary: Bag of Tricks as a ResNet-18 on small images, briefly
data: {size: [96, 48], holdout: 100}
train:
  steps: 140
  log_every: 10
  people: 8
  augment: {shift: 4}
method:
  depth: 18
  weights: timm/resnet18.tv_in1k
  toolkit: torchreid
  optimizer: {rate: 7e-4, warmup: 0.1, schedule: trapezoid, drops: []}
