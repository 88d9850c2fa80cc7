# gait-jax run --config resnet50_market1501
# For a GPU: 60 epochs in batches of 32, as torchreid trains its resnet50_fc512.
summary: torchreid's ResNet-50 baseline, with no tricks but label smoothing
published:
  ResNet-50 (torchreid's model zoo): {rank1: 87.9, map: 70.4}
data: {name: market1501, size: [256, 128]}
train:
  steps: 24240
  checkpoint_every: 2000
  people: 32
  images: 1
  augment: {shift: 10}
method:
  name: bot
  toolkit: torchreid
  last_stride: 2
  neck: false
  triplet_weight: 0
  distance: euclidean
  classifier_only: 0.0833
  optimizer: {rate: 3e-4, drops: [0.3333]}
