# gait-jax run --config gaitbase_ou_mvlp
# For a GPU. It has never been trained, nor run on the real files.
extends: gaitbase_casia_b
summary: GaitBase, with OpenGait's recipe for OU-MVLP
published:
  GaitBase, in OpenGait's model zoo: {rank1/nm: 90.8}
data: {name: ou_mvlp}
train:
  steps: 120000
  people: 32
  walks: 8
  augment: {rotate: 0, erase: 0}
method:
  optimizer: {drops: [0.5, 0.666667, 0.833333]}  # At steps 60,000, 80,000 and 100,000.
