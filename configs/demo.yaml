# gait-jax run --config demo
# Under two minutes on two cores, with nothing to download.
summary: A small capsule network on synthetic walkers
data: {name: walkers}
train: {steps: 600, people: 16, walks: 4}
method:
  name: capsules
  head: rows
  identity:
    convs: [{width: 16, size: 5, stride: 2}, {width: 32, size: 3, stride: 2}]
    primary: {width: 64, size: 3}
    padding: same
  capsules: 4
  capsule_size: 16
  features: 32
  triplet_margin: 0.2
  optimizer: {rate: 6e-3, schedule: one_cycle, weight_decay: 0.05}
