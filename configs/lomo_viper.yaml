# gait-jax run --config lomo_viper
# Seconds on two cores. `gait-jax evaluate` then scores it on any other set.
extends: xqda_lomo_viper
summary: Untrained LOMO, the baseline for scores with no target data
data: {name: viper}
method: {metric: euclidean, kernel: null}
