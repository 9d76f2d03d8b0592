base: {task: {name: table, data: /srv/lab/rows/rows.csv, label_column: kind, model: linear},
       devices: 2, stop: {rounds: 1}}
grid: {training.learning_rate: [0.01, 0.5]}
select: true
analysis: {target: 0.6}
