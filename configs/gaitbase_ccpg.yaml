# gait-jax run --config gaitbase_ccpg
# For a GPU. It has never been trained, nor run on the real files.
extends: gaitbase_casia_b
summary: GaitBase, with OpenGait's recipe for CCPG
data: {name: ccpg}
train:
  augment: {rotate: 0, erase: 0}
