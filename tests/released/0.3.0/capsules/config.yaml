summary: VSTN that routes each row of capsules by itself
published: {}
seed: 0
start_from:
data:
  name: walkers
  size:
  - 64
  - 44
  clips: 0
  protocol: 74/50
  test_fraction: 0.3
  split_seed: 0
  holdout: 0
  walkers:
    train_people: 8
    walks_per_person: 8
    test_people: 6
    views:
    - 36
    - 90
    - 144
    frames: 6
    seed: 0
    look: studio
    bags: 0.2
    clothes: 0.2
    faults: 0.7
    templates_only: false
train:
  people: 4
  walks: 2
  window:
  - 24
  - 49
  clips: 0
  augment:
    coats: 0.3
    erase: 0.0
    shift: 0.0
    build: 0.0
  steps: 3
  checkpoint_every: 500
  log_every: 1
  devices: 1
  resident_gib: 3.0
  deterministic: false
evaluation:
  baseline: true
  probe_views: []
  rerank: false
method:
  name: capsules
  softmax_weight: 0.1
  optimizer:
    kind: adam
    rate: 0.004
    betas:
    - 0.9
    - 0.999
    weight_decay: 0.05
    schedule: one_cycle
    drops: []
  identity:
    convs:
    - width: 8
      size: 5
      stride: 4
      pool: false
    primary:
      width: 8
      size: 3
      stride: 2
      pool: false
    padding: same
  view:
    convs:
    - width: 8
      size: 5
      stride: 4
      pool: false
    primary:
      width: 8
      size: 3
      stride: 2
      pool: false
    padding: valid
  head: rows
  capsules: 2
  capsule_size: 4
  passes: 3
  features: 4
  triplet_margin: 0.2
  view_weight: 1.0
