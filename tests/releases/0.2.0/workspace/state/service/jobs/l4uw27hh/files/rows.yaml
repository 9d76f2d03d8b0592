task: {name: table, data: /srv/lab/rows/rows.csv, label_column: kind, model: linear}
devices: 2
training: {optimizer: sgd, learning_rate: 0.5}
stop: {rounds: 4}
