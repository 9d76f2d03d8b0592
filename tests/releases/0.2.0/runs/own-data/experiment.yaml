format: 1
name: own
seed: 0
task:
  name: speech-emotion
  model: ser-linear
  partition:
    kind: iid
    test_fraction: 0.2
    use_test_split: true
    hold_out: records
devices:
- hall
training:
  optimizer: sgd
  learning_rate: 0.001
  momentum: 0.0
  batch_size: full
  epochs: 1
  steps: 1
  engine: auto
  weight_decay: 0.0
  keep_optimizer: false
privacy:
  noise_multiplier: 2.0
  clip_norm: 1.0
  delta: 1.0e-05
  filter: false
  accountant: exact
  reproducible_noise: false
  unit: record
  noise: local
strategy:
  name: scaffold
  secure_aggregation: false
  personal_layers: []
stop:
  rounds: 2
evaluation:
  where: auto
timeouts:
  join: 120.0
  prepare: 3600.0
  rejoin: 30.0
  empty: 300.0
faults:
  scheduled: []
simulation:
  jitter: true
  dropouts: true
  pace_changes: []
