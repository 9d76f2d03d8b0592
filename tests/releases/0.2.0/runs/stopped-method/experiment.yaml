format: 1
name: rows
seed: 0
task:
  name: table
  data: /srv/lab/rows/rows.csv
  model: linear
  partition:
    kind: iid
    stratified: true
    test_fraction: 0.2
    use_test_split: true
    hold_out: records
  label_column: kind
  feature_columns:
  - x
  - y
  classes:
  - a
  - b
  scaling: training
  fitted_scaling:
    x:
      mean: 1.0736042
      std: 0.6269
    y:
      mean: 0.54897917
      std: 0.2714
devices: 2
training:
  optimizer: sgd
  learning_rate: 0.5
  momentum: 0.0
  batch_size: 128
  epochs: 1
  engine: auto
  weight_decay: 0.0
  keep_optimizer: false
strategy:
  name: scaffold
  secure_aggregation: false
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
