# gait-jax run --config deepgaitv2_sustech1k
# For a GPU. It has never been trained, nor run on the real files.
extends: deepgaitv2_casia_b
summary: DeepGaitV2, with OpenGait's recipe for SUSTech1K
published:
  DeepGaitV2-P3D, in OpenGait's model zoo:
    rank1/nm: 87.5
    rank1/bg: 84.1
    rank1/cl: 53.4
    rank1/cr: 81.3
    rank1/ub: 86.2
    rank1/uf: 84.8
    rank1/oc: 88.5
    rank1/nt: 28.8
    rank1/overall: 82.4
data: {name: sustech1k}
train: {steps: 50000, walks: 8, frames: 10}
method:
  optimizer: {drops: [0.4, 0.6, 0.8]}
