# gait-jax run --config ctn_casia_b
# For a GPU.
extends: stn_casia_b
summary: CTN (no capsules) at the paper's size
method: {head: dense}
