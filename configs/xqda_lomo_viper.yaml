# gait-jax run --config xqda_lomo_viper
# Under a minute on two cores.
summary: XQDA on LOMO, which checks the features against a published figure
published:
  LOMO + XQDA (Liao et al., 2015): {rank1: 40.0}
data: {name: viper}
train: {steps: 0}
method:
  name: metric_learning
  metric: xqda
  ridge: 3.333e-4  # The authors' 0.001 is for features of squared length 3.
  features: [{kind: lomo}]
