# gait-jax run --config dcapnet_cuhk03_cpu
# About a quarter of an hour on two cores.
extends: dcapnet_cuhk03
summary: A narrow DCapNet, with normalisation and a softmax over people
data: {size: [96, 48]}
train:
  steps: 6000
  checkpoint_every: 1000
  people: 16
  images: 4
  augment: {shift: 4, zoom: 0.1, light: 0.3}
method:
  width: 32
  capsule_types: 8
  margin_weight: 0.1
  quadruplet_weight: 0.2
  optimizer: {rate: 3e-3, weight_decay: 0.1, schedule: one_cycle}
  norm: true
  softmax_weight: 1
