# gait-jax run --config dgnet_market1501_cpu
# About half an hour on two cores, after its teacher.
extends: dgnet_market1501
summary: A student that starts as the small teacher, and draws at 64×32
data: {size: [128, 64]}
train:
  steps: 3200
  checkpoint_every: 400
  augment: {shift: 5}
method:
  teacher: {name: dda_market1501_cpu}
  backbone: null
  dropout: [0, 0]
  generate_every: 4
  shrink: 2
  width: 8
  blocks: 1
  generated_weight: 0.25
  smoothing: 0.1
  triplet_weight: 1
  optimizer: {kind: adam, rate: 1e-3, weight_decay: 0.05, schedule: one_cycle, drops: []}
  trunk_rate: 0.3
  gan_optimizer: {rate: 1e-3, betas: [0.5, 0.99], weight_decay: 0, schedule: one_cycle, drops: []}
