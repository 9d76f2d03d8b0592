format: 1
name: seeds rounds1
seed: 1
task:
  name: speech-emotion
  data: /srv/lab/clips
  model: ser-linear
  partition:
    kind: iid
    stratified: false
    test_fraction: 0.2
    use_test_split: true
    hold_out: records
devices: 2
training:
  optimizer: sgd
  learning_rate: 1.5
  momentum: 0.0
  batch_size: 4
  epochs: 1
  steps: 2
  engine: auto
  weight_decay: 0.0
  keep_optimizer: false
privacy:
  noise_multiplier: 2.0
  clip_norm: 1.0
  delta: 1.0e-05
  filter: false
  accountant: rdp
  reproducible_noise: false
  unit: record
  noise: local
strategy:
  name: fedbuff
  secure_aggregation: false
  personal_layers: []
  buffer: 3
  server_momentum: 0.5
stop:
  rounds: 1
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
