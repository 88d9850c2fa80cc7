# gait-jax run --config dda_dukemtmc_reid
# The paper's size, for a GPU. The set's owners have withdrawn it.
extends: dda_market1501
summary: The teacher, on DukeMTMC-reID
published:
  DDA teacher (from the gains in Zhang et al., 2021): {rank1: 83.39, map: 65.55}
  ResNet-50 teacher (Zhang et al., 2021): {rank1: 81.32, map: 64.08}
data: {name: dukemtmc_reid}
train: {steps: 123915}
