# gait-jax run --config gaitgl_casia_b
# For a GPU.
summary: GaitGL, with OpenGait's recipe
published:
  GaitGL, in OpenGait's model zoo: {rank1/nm: 97.4, rank1/bg: 94.5, rank1/cl: 83.8}
data: {name: casia_b}
train: {steps: 80000, checkpoint_every: 5000, people: 8, walks: 8, frames: 30, ordered: true}
method:
  name: gaitgl
  optimizer: {drops: [0.875]}
