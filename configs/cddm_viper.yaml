# gait-jax run --config cddm_viper
# A few minutes on two cores for the features, which are cached, then under one for ten splits.
# It downloads three networks' weights (290 MB) from the Hugging Face hub.
summary: CDDM on stripes of three pretrained networks, and eLOMO
published:
  This paper: {rank1: 60.93, rank5: 86.68, rank10: 93.89, rank20: 98.35}
  XQDA on this paper's features: {rank1: 58.72}
  SSM: {rank1: 53.7}
  LOMO + XQDA (Liao et al., 2015): {rank1: 40.0}
data: {name: viper}
train: {steps: 6, log_every: 1}
method:
  name: cddm
  features:
    - &stripes
      kind: resnet
      weights: timm/resnet50.tv_in1k
      weight: 2.0
      stages: [1, 2, 3]
      stripes: [4, 8]
      foreground: true
      root: true
      mirror: true
    - {<<: *stripes, weights: timm/resnet50.a1_in1k, weight: 1.4}
    - <<: *stripes
      kind: dinov2
      weights: facebook/dinov2-small
      weight: 1.4
      size: [224, 84]
      stages: [1, 2]
      root: false
    - {kind: elomo}
  kernel: rbf
  atoms: 631
  threshold: 0.3
  margin: 1.0
  metric_ridge: 0.5
