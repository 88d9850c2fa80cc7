# gait-jax run --config dda_market1501
# The paper's size, for a GPU: 60 epochs in batches of 8.
summary: ResNet-50 with deep dual attention, the teacher
published:
  DDA teacher (Zhang et al., 2021): {rank1: 90.74, map: 75.05}
  ResNet-50 teacher (Zhang et al., 2021): {rank1: 86.66, map: 65.14}
data: {name: market1501, size: [256, 128]}
train:
  steps: 97020
  checkpoint_every: 5000
  people: 8
  images: 1
  augment: {shift: 10}
method: {name: dual_attention}
