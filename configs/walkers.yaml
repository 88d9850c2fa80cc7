# gait-jax run --config walkers
# About 25 minutes on two cores. launch/ship_walkers.py then puts the result in the package.
extends: strips_gei_casia_b_cpu
summary: Rebuilds the shipped model, from synthetic walkers alone
data:
  name: walkers
  walkers:
    look: anywhere
    train_people: 8000
    walks_per_person: 8
    test_people: 50
    frames: 25
    faults: 0.3
    bags: 0.25
    templates_only: true
train:
  steps: 6000
  people: 32
  window: whole
  augment: {coats: 0.1, erase: 0, build: 0}
method:
  optimizer: {weight_decay: 0.05}
