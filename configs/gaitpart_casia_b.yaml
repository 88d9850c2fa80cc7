# gait-jax run --config gaitpart_casia_b
# For a GPU.
summary: GaitPart, with OpenGait's recipe
published:
  GaitPart, in OpenGait's model zoo: {rank1/nm: 96.1, rank1/bg: 90.7, rank1/cl: 78.7}
data: {name: casia_b}
train:
  steps: 120000
  checkpoint_every: 5000
  people: 8
  walks: 16
  frames: 30
  ordered: true
  skip: 10
method:
  name: gaitpart
  optimizer: {drops: [0.833333]}  # At step 100,000.
