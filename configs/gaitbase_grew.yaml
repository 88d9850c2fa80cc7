# gait-jax run --config gaitbase_grew
# For a GPU. It has never been trained, nor run on the real files.
extends: gaitbase_gait3d
summary: GaitBase, with OpenGait's recipe for GREW
published:
  GaitBase, in OpenGait's model zoo: {rank1: 60.1}
data: {name: grew}
train: {steps: 180000}
method:
  optimizer: {drops: [0.444444, 0.666667, 0.833333]}  # At steps 80,000, 120,000 and 150,000.
