# gait-jax run --config cddm_prid450s
# A few minutes on two cores, mostly for the features.
extends: cddm_viper
summary: CDDM on PRID450S, with the settings of cddm_viper
published:
  SSM: {rank1: 73.0}
  LOMO + XQDA: {rank1: 62.6}
data: {name: prid450s}
