# gait-jax run --config xqda_viper
# Seconds, once the features of cddm_viper are cached.
extends: cddm_viper
summary: XQDA on the features of cddm_viper
train: {steps: 0}
method: {name: metric_learning, metric: xqda, ridge: 3e-5}
