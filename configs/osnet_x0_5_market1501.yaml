# gait-jax run --config osnet_x0_5_market1501
# torchreid's recipe, for a GPU: 180 epochs in batches of 128.
extends: osnet_x1_0_market1501
summary: OSNet at half width
published:
  OSNet x0.5 (torchreid's model zoo): {rank1: 92.5, map: 79.8}
train: {steps: 18180, people: 128}
method:
  width: 0.5
  classifier_only: 0.0556
  optimizer: {rate: 3e-3, drops: [0.4444]}
