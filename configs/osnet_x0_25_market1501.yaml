# gait-jax run --config osnet_x0_25_market1501
# torchreid's recipe, for a GPU.
extends: osnet_x0_5_market1501
summary: OSNet at quarter width
published:
  OSNet x0.25 (torchreid's model zoo): {rank1: 91.2, map: 75.0}
method: {width: 0.25}
