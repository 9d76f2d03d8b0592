# QA-HFL's second experiment, with its ablations (Table 15) and DP-FedAvg. See docs/explanation/qa-hfl.md.
name: qa-hfl-private-study
base: qa-hfl.yaml
grid:
  - training: &training [{optimizer: sgd, learning_rate: 0.05, batch_size: 32, epochs: 1}]
    privacy: &by-tier [{budget: 8, budgets: {low: 2, mid: 4}, delta: 1e-5}]
    strategy:
      - {name: qa-hfl, secure_aggregation: true, distillation: 0}    # the default under privacy
      - &full {name: qa-hfl, secure_aggregation: true, distillation: 0.3}    # the paper's method
      - {name: qa-hfl, compression: {top_k: {low: 0.05, mid: 0.1, high: 0.2}}, distillation: 0.3}
      - {name: qa-hfl, secure_aggregation: true, quality_weights: adaptive, distillation: 0.3}
  - {training: *training, privacy: [{budget: 2, delta: 1e-5}, null], strategy: [*full]}
  - task.model: [cnn]
    training: [{optimizer: adam, learning_rate: 0.001, batch_size: 64, epochs: 3}]
    privacy: *by-tier
    strategy: [{name: fedavg, fraction: 0.8}]
seeds: [1, 2, 3]
