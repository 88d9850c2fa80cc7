# gait-jax run --config nstn_casia_b
# For a GPU.
extends: stn_casia_b
summary: NSTN (unshared matrices) at the paper's size
method: {head: unshared}
