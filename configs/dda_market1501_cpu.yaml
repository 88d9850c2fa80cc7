# gait-jax run --config dda_market1501_cpu
# About half an hour on two cores.
extends: dda_market1501
summary: The teacher as a ResNet-18 on half-size pictures
data: {size: [128, 64]}
train:
  steps: 5000
  checkpoint_every: 500
  people: 16
  images: 4
  augment: {shift: 5, erase: 0.5}
method:
  backbone:
    depth: 18
    weights: timm/resnet18.tv_in1k
    strides: [1, 2, 2]
    frozen: 1
    pool: max
    stripes: 4
    features: 128
  dropout: 0
  smoothing: 0.1
  triplet_weight: 1
  optimizer: {kind: adam, rate: 4e-3, weight_decay: 0.05, schedule: one_cycle, drops: []}
  trunk_rate: 0.25
