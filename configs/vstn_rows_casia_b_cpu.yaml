# gait-jax run --config vstn_rows_casia_b_cpu
# About a quarter of an hour on two cores.
extends: vstn_casia_b_cpu
summary: VSTN that routes each row of capsules by itself
train: {steps: 8000}
method:
  head: rows
  identity:
    convs:
      - {width: 32, size: 5, stride: 2}
      - {width: 48, size: 3, stride: 2}
      - {width: 96, size: 3}
    primary: {width: 96, size: 3}
    padding: same
  capsules: 4
  capsule_size: 32
  features: 64
  triplet_margin: 0.2
  softmax_weight: 0.1
  optimizer: {rate: 4e-3}
