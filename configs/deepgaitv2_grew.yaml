# gait-jax run --config deepgaitv2_grew
# For a GPU. It has never been trained, nor run on the real files.
extends: deepgaitv2_gait3d
summary: DeepGaitV2 with 22 layers, with OpenGait's recipe for GREW
published:
  DeepGaitV2-3D (method.mode=3d), in OpenGait's model zoo: {rank1: 79.4}
data: {name: grew}
train: {steps: 180000}
method:
  optimizer: {drops: [0.444444, 0.666667, 0.833333]}  # At steps 80,000, 120,000 and 150,000.
