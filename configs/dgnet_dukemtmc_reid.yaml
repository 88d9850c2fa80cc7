# gait-jax run --config dgnet_dukemtmc_reid
# The paper's size, for a GPU. The set's owners have withdrawn it.
extends: dgnet_market1501
summary: The student, on DukeMTMC-reID
published:
  Student of the DDA teacher (Zhang et al., 2021): {rank1: 86.49, map: 75.01}
  DG-Net (Zheng et al., 2019): {rank1: 86.6, map: 74.8}
data: {name: dukemtmc_reid}
method:
  teacher: {name: dda_dukemtmc_reid}
