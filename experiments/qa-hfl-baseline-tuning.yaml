# DP-FedAvg with a smaller model, on the images and terms of qa-hfl-private-tuning.yaml.
name: qa-hfl-baseline-tuning
base: qa-hfl.yaml
grid:
  - task.subset.train: [7000]
    task.partition.validation_fraction: [0.2857]
    evaluation.split: [validation]
    privacy: [{budget: 8, budgets: {low: 2, mid: 4}, delta: 1e-5, reproducible_noise: true}]
    task.model: [cnn]
    task.size: [10]    # fewer weights to add noise to
    strategy: [{name: fedavg, fraction: 0.8}]
    training:
      - {optimizer: sgd, learning_rate: 0.3, batch_size: 64, epochs: 3}
      - {optimizer: sgd, learning_rate: 1, batch_size: 64, epochs: 3}
      - {optimizer: adam, learning_rate: 0.01, batch_size: 64, epochs: 3}
seeds: [11]
