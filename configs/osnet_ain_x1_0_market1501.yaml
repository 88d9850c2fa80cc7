# gait-jax run --config osnet_ain_x1_0_market1501
# torchreid's recipe for transfer to other datasets, for a GPU: 100 epochs.
extends: osnet_ibn_x1_0_market1501
summary: OSNet with instance norm at searched positions
train: {steps: 20200}
method:
  variant: ain
  distance: cosine
  classifier_only: 0.1
  optimizer: {schedule: one_cycle, drops: []}
