# gait-jax run --config deepgaitv2_gait3d
# For a GPU. It has never been trained, nor run on the real files.
extends: deepgaitv2_casia_b
summary: DeepGaitV2 with 22 layers, with OpenGait's recipe for Gait3D
published:
  DeepGaitV2-P3D, in OpenGait's model zoo: {rank1: 74.4}
data: {name: gait3d}
train: {people: 32, walks: 4}
method: {blocks: [1, 4, 4, 1]}
