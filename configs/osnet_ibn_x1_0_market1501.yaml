# gait-jax run --config osnet_ibn_x1_0_market1501
# torchreid's recipe for transfer to other datasets, for a GPU.
extends: osnet_x1_0_market1501
summary: OSNet with instance norm in its first stage
train:
  augment: {light: 0.2}
method: {variant: ibn}
