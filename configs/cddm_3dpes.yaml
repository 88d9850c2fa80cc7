# gait-jax run --config cddm_3dpes
# A few minutes on two cores, mostly for the features.
extends: cddm_viper
summary: CDDM on 3DPeS, with the settings of cddm_viper
published:
  This paper: {rank1: 65.57, rank5: 84.53, rank10: 91.60, rank20: 96.24}
data: {name: 3dpes}
