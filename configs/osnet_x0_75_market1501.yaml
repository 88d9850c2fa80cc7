# gait-jax run --config osnet_x0_75_market1501
# torchreid's recipe, for a GPU.
extends: osnet_x1_0_market1501
summary: OSNet at three quarters of its width
published:
  OSNet x0.75 (torchreid's model zoo): {rank1: 93.7, map: 81.2}
method: {width: 0.75}
