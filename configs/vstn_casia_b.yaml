# gait-jax run --config vstn_casia_b
# For a GPU.
extends: stn_casia_b
summary: VSTN (STN with view capsules) at the paper's size
method:
  view:
    convs: [{width: 16, size: 11, stride: 2}, {width: 64, size: 7, stride: 2}, {width: 128, size: 3}]
    primary: {width: 256, size: 3}
