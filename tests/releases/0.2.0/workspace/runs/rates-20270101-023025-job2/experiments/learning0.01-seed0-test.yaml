format: 1
name: rates learning0.01
seed: 0
task:
  name: table
  data: /srv/lab/rows/rows.csv
  model: linear
  partition:
    kind: iid
    stratified: true
    seed: 0
    test_fraction: 0.2
    validation_fraction: 0.15
    use_test_split: true
    hold_out: records
  label_column: kind
devices: 2
training:
  optimizer: adam
  learning_rate: 0.01
  momentum: 0.0
  batch_size: 128
  epochs: 1
  engine: auto
  weight_decay: 0.0
  keep_optimizer: false
strategy:
  name: fedavg
  secure_aggregation: false
  personal_layers: []
stop:
  rounds: 1
evaluation:
  where: auto
  split: test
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
