# gait-jax run --config gaitset_casia_b
# For a GPU.
summary: GaitSet, with OpenGait's recipe
published:
  GaitSet, in OpenGait's model zoo: {rank1/nm: 95.8, rank1/bg: 90.0, rank1/cl: 75.4}
data: {name: casia_b}
train: {steps: 40000, checkpoint_every: 5000, people: 8, walks: 16, frames: 30}
method:
  name: gaitset
  optimizer: {drops: [0.25, 0.5, 0.75]}
