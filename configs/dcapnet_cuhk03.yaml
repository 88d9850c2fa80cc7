# gait-jax run --config dcapnet_cuhk03
# The paper's size, for a GPU. The paper gives no duration; this is about 160 epochs.
summary: DCapNet, trained on CUHK03 and scored on three other sets
published:
  DCapNet (Yang et al.):
    {rank1/viper: 50.2, rank1/prid450s: 58.6, rank1/market1501: 55.2, rank1/mean: 54.7}
data:
  name: cuhk03
  size: [192, 64]
  targets: [viper, prid450s, market1501]
train: {steps: 200000, checkpoint_every: 5000, people: 3, images: 2}
method: {name: dcapnet}
