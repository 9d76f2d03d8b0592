# air-quality.yaml beside a centralised baseline and a private variant. See docs/reference/tables.md.
name: air-quality-study
base: air-quality.yaml
grid:
  - strategy.name: [fedavg, centralised]
  - privacy: [{budget: 3, delta: 1e-6}]
seeds: [1, 2, 3]
