# chest-accelerometer.yaml beside a centralised baseline and a private variant. See docs/reference/tables.md.
name: chest-accelerometer-study
base: chest-accelerometer.yaml
grid:
  - strategy.name: [fedavg, centralised]
  - privacy: [{budget: 3, delta: 1e-6}]
seeds: [1, 2, 3]
