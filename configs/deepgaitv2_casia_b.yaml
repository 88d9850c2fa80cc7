# gait-jax run --config deepgaitv2_casia_b
# For a GPU. OpenGait's model zoo has no CASIA-B result for it.
summary: DeepGaitV2 with pseudo-3-D blocks, with OpenGait's recipe
data: {name: casia_b}
train:
  steps: 60000
  checkpoint_every: 5000
  people: 8
  walks: 16
  frames: 30
  ordered: true
  skip: 4
  augment: {perspective: 0.2, flip: 0.2, rotate: 0.2}
method:
  name: deepgaitv2
  optimizer: {drops: [0.333333, 0.666667, 0.833333]}  # At steps 20,000, 40,000 and 50,000.
