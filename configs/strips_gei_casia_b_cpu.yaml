# gait-jax run --config strips_gei_casia_b_cpu
# About ten minutes on two cores.
summary: The strip network, on one GEI for each walk
published:
  CNN-LB (Wu et al., 2017): {rank1/nm: 90, rank1/bg: 72.4, rank1/cl: 54.0}
data: {name: casia_b}
train:
  steps: 9000
  checkpoint_every: 1000
  people: 16
  walks: 4
  window: [24, 48]
  augment: {coats: 0.3, erase: 0.2, build: 1}
method:
  name: strips
  template_layers:
    - {width: 32, size: 4, stride: 2}
    - {width: 64, size: 4, stride: 2}
  joint_layers:
    - {width: 96, size: 3}
    - {width: 256, size: 1}
  features: 128
  loss: contrastive
  softmax_weight: 0
  optimizer: {weight_decay: 0.3}
