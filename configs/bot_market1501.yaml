# gait-jax run --config bot_market1501
# The paper's size, for a GPU: 120 epochs in batches of 64.
summary: Bag of Tricks, a ResNet-50 with a BNNeck
published:
  Bag of Tricks (Luo et al., 2019): {rank1: 94.5, map: 85.9}
data: {name: market1501, size: [256, 128]}
train:
  steps: 24240
  checkpoint_every: 2000
  people: 16
  images: 4
  augment: {shift: 10, erase: 0.5}
method:
  name: bot
  center_weight: 5e-4
  optimizer: {rate: 3.5e-4, warmup: 0.0833, drops: [0.3333, 0.5833]}
