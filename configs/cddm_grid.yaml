# gait-jax run --config cddm_grid
# A few minutes on two cores, mostly for the features.
extends: cddm_viper
summary: CDDM on GRID, with the settings of cddm_viper
published:
  This paper: {rank1: 28.20, rank5: 52.40, rank10: 64.00, rank20: 74.10}
data: {name: grid}
