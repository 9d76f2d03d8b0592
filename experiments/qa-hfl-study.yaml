# QA-HFL's first experiment, with its ablations (Table 10) and baselines. See docs/explanation/qa-hfl.md.
name: qa-hfl-study
base: qa-hfl.yaml
grid:
  - strategy:
      - {name: qa-hfl}
      - {name: qa-hfl, quality_weights: equal}
      - {name: qa-hfl, fedprox: false}
      - {name: qa-hfl, server_momentum: 0.9}
      - {name: qa-hfl, distillation: 0}
  - task.quality: [mixed]
  - task.model: [tiered-alike]
  - task.model: [cnn]    # no tier limits these: every device takes five epochs
    strategy:
      - {name: fedavg, fraction: 0.8}
      - {name: fedavg, fraction: 0.8, proximal_mu: 0.01}
seeds: [1, 2, 3]
