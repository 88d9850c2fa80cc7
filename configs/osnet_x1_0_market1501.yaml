# gait-jax run --config osnet_x1_0_market1501
# torchreid's recipe, for a GPU: 150 epochs in batches of 64. It starts from ImageNet weights:
# import them, and set start_from.
summary: OSNet at full width
published:
  OSNet x1.0 (torchreid's model zoo): {rank1: 94.2, map: 82.6}
data: {name: market1501, size: [256, 128]}
train:
  steps: 30300
  checkpoint_every: 2000
  people: 64
  images: 1
method:
  name: osnet
  classifier_only: 0.0667
  optimizer: {rate: 1.5e-3, drops: [0.4]}
