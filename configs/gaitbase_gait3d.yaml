# gait-jax run --config gaitbase_gait3d
# For a GPU. It has never been trained, nor run on the real files.
extends: gaitbase_casia_b
summary: GaitBase, with OpenGait's recipe for Gait3D
published:
  GaitBase, in OpenGait's model zoo: {rank1: 64.6}
data: {name: gait3d}
train:
  people: 32
  walks: 4
  augment: {perspective: 0.2, flip: 0.2, rotate: 0.2, erase: 0}
