# gait-jax run --config strips_sequence_casia_b_cpu
# One to two hours on two cores. It has never been trained to the end.
summary: The strip network on clips of frames
published:
  GaitSet, in OpenGait's model zoo: {rank1/nm: 95.8, rank1/bg: 90.0, rank1/cl: 75.4}
  GaitBase, in OpenGait's model zoo: {rank1/nm: 97.6, rank1/bg: 94.0, rank1/cl: 77.4}
  GaitGL, in OpenGait's model zoo: {rank1/nm: 97.4, rank1/bg: 94.5, rank1/cl: 83.8}
data: {name: casia_b}
train:
  steps: 7000
  people: 16
  walks: 4
  frames: 18
  augment: {coats: 0.4, bags: 0.2, erase: 0.2}
method:
  name: strips_sequence
  clip_layers:
    - {width: 32, size: 4, stride: 2}
    - {width: 64, size: 4, stride: 2}
    - {width: 64, size: 3}
  joint_layers:
    - {width: 128, size: 3}
    - {width: 256, size: 1}
  optimizer: {kind: muon, rate: 3e-3, weight_decay: 0.3, schedule: trapezoid, warmup: 0.05}
