# gait-jax run --config strips_casia_b_cpu
# About twenty minutes on two cores.
extends: strips_gei_casia_b_cpu
summary: The strip network, on a GEI and templates of motion
published:
  GaitSet, in OpenGait's model zoo: {rank1/nm: 95.8, rank1/bg: 90.0, rank1/cl: 75.4}
  GaitBase, in OpenGait's model zoo: {rank1/nm: 97.6, rank1/bg: 94.0, rank1/cl: 77.4}
data: {clips: 32}
train: {steps: 7000, clips: 12}
method: {motion: true, fusion: late}
