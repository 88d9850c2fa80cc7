# gait-jax run --config walkers_finetune_casia_b
# About three minutes on two cores. With --set start_from=null, it starts from scratch.
extends: walkers_casia_b
summary: The shipped model, tuned on 24 real people
data: {protocol: 24/50}
train:
  steps: 2000
  people: 16
  window: [24, 48]
  augment: {coats: 0.3, erase: 0.2, build: 1}
method:
  optimizer: {rate: 2e-3}
