# Compares learning rates for semi-async-small.yaml on validation records. See docs/explanation/semi-async-study.md.
name: semi-async-tuning
base:
  task: {name: image}
  devices: [pi3b, pi3b, pi3b-plus, pi3b-plus, hummingboard, hummingboard,
            pi4-4gb, pi4-4gb, pi4-8gb, pi4-8gb]
  training: {optimizer: sgd, batch_size: 16, steps: 20}
  stop: {rounds: 80}
  evaluation: {every: 4, split: validation}
  simulation: {dropouts: false}
grid:
  # Synchronous fedsgd takes all but the same steps as fedavg, so it is given fedavg's rate.
  - strategy: &modes
      - {name: fedavg, activate: 3}
      - {name: semi-fedsgd, buffer: 3}
      - {name: semi-fedavg, buffer: 3}
    task: &femnist
      - name: image
        data: ~/data/femnist
        size: 14
        subset: {train: 5500, test: 500}
        partition: {kind: hetero-dirichlet, alpha: 0.5, validation_fraction: 0.09}
    training.steps: [40]
    training.learning_rate: [0.05, 0.1, 0.2]
  - strategy: *modes
    task:
      - name: text
        data: ~/data/sentiment140
        length: 16
        hidden_size: 32
        vocabulary: 2048
        subset: {train: 11000, test: 500}
        partition: {kind: log-normal, sigma: 0.5, validation_fraction: 0.09}
    training.batch_size: [64]
    stop.rounds: [160]
    training.learning_rate: [0.5, 1, 2]
  - strategy: *modes
    task:
      - name: image
        data: ~/data/cifar10
        size: 16
        subset: {train: 5500, test: 500}
        partition: {kind: hetero-dirichlet, alpha: 0.5, validation_fraction: 0.09}
    training.learning_rate: [0.05, 0.1, 0.2]
  - strategy: *modes
    task: &shakespeare
      - name: text
        data: ~/data/shakespeare
        length: 16
        hidden_size: 64
        subset: {train: 11000, test: 500}
        partition: {kind: natural, validation_fraction: 0.09}
    training.learning_rate: [1, 2, 4]
  # One more rate where the best on FEMNIST or Shakespeare was the lowest or the highest.
  - {strategy: [{name: semi-fedavg, buffer: 3}], task: *femnist, training.steps: [40], training.learning_rate: [0.4]}
  - strategy: [{name: fedavg, activate: 3}, {name: semi-fedsgd, buffer: 3}]
    task: *shakespeare
    training.learning_rate: [0.5]
seeds: [11]
