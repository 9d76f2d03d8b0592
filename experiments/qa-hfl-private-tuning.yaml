# Compares private settings of qa-hfl on validation images. See docs/explanation/qa-hfl.md.
name: qa-hfl-private-tuning
base: qa-hfl.yaml
grid:
  - &common
    task.subset.train: [7000]    # 5,000 to train on, as in the study, and 2,000 to score
    task.partition.validation_fraction: [0.2857]
    evaluation.split: [validation]
    # Settings are compared under the same noise, so these runs have no guarantee.
    privacy: [{budget: 8, budgets: {low: 2, mid: 4}, delta: 1e-5, reproducible_noise: true}]
    training: [{optimizer: sgd, learning_rate: 0.05, batch_size: 32, epochs: 1}]
    strategy.distillation: [0, 0.3]
  - <<: *common
    strategy.distillation: [0]
    strategy.feature_share: [0.25, 0.65]
  - <<: *common
    strategy.distillation: [0]
    training:
      - {optimizer: sgd, learning_rate: 0.025, batch_size: 32, epochs: 1}
      - {optimizer: sgd, learning_rate: 0.1, batch_size: 32, epochs: 1}
seeds: [11]
