format: 1
name: people
seed: 0
task:
  name: table
  data: /srv/lab/rows/rows.csv
  model: linear
  partition:
    kind: speaker
    stratified: false
    test_fraction: 0.2
    use_test_split: true
    hold_out: speakers
  label_column: kind
  group_column: person
  scaling: federated
  feature_columns:
  - x
  - y
  classes:
  - a
  - b
devices: 3
training:
  optimizer: sgd
  learning_rate: 0.001
  momentum: 0.0
  batch_size: full
  epochs: 1
  engine: auto
  weight_decay: 0.0
  keep_optimizer: false
privacy:
  clip_norm: 1.0
  delta: 1.0e-05
  budget: 3.0
  filter: false
  accountant: exact
  reproducible_noise: false
  unit: group
  noise: distributed
  min_cohort: 3
strategy:
  name: fedavg
  secure_aggregation: true
  personal_layers: []
stop:
  rounds: 4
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
