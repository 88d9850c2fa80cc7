# gait-jax run --config ctn_casia_b_cpu
# A few minutes on two cores.
extends: stn_casia_b_cpu
summary: CTN (no capsules), small
method: {head: dense}
