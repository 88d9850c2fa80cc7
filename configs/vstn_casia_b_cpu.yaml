# gait-jax run --config vstn_casia_b_cpu
# A few minutes on two cores.
extends: stn_casia_b_cpu
summary: VSTN (STN with view capsules), small
method:
  view:
    convs: [{width: 8, size: 5, stride: 2}, {width: 32, size: 5, stride: 2}]
    primary: {width: 32, size: 3, stride: 2}
