# gait-jax run --config nstn_casia_b_cpu
# A few minutes on two cores.
extends: stn_casia_b_cpu
summary: NSTN (unshared matrices), small
method: {head: unshared}
