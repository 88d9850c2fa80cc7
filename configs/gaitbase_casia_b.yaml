# gait-jax run --config gaitbase_casia_b
# For a GPU.
summary: GaitBase, with OpenGait's recipe
published:
  GaitBase, in OpenGait's model zoo: {rank1/nm: 97.6, rank1/bg: 94.0, rank1/cl: 77.4}
data: {name: casia_b}
train:
  steps: 60000
  checkpoint_every: 5000
  people: 8
  walks: 16
  frames: 30
  augment: {rotate: 0.3, erase: 0.3}
method:
  name: gaitbase
  optimizer: {drops: [0.333333, 0.666667, 0.833333]}  # At steps 20,000, 40,000 and 50,000.
