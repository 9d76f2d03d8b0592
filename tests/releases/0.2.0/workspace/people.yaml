task:
  name: table
  data: ../rows/rows.csv
  label_column: kind
  group_column: person
  model: linear
  scaling: federated
  partition: {kind: speaker, hold_out: speakers}
devices: 3
training: {optimizer: sgd, batch_size: full}
privacy: {budget: 3, unit: group, noise: distributed}
stop: {rounds: 4}
