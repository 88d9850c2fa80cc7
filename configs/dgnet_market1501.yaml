# gait-jax run --config dgnet_market1501
# The paper's size, for a GPU. It trains its teacher first, unless that is done.
summary: The DG-Net student of the dual-attention teacher
published:
  Student of the DDA teacher (Zhang et al., 2021): {rank1: 94.74, map: 86.39}
  DG-Net (Zheng et al., 2019): {rank1: 94.8, map: 86.0}
data: {name: market1501, size: [256, 128]}
train:
  steps: 100000
  checkpoint_every: 2000
  people: 16
  images: 1
  augment: {shift: 10}
method:
  name: dgnet
  teacher: {name: dda_market1501}
