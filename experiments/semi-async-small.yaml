# Half an hour's worth of semi-async-study.yaml: smaller inputs and models, and short rounds.
# Each learning rate is the best of semi-async-tuning.yaml. docs/explanation/semi-async-study.md has the results.
name: semi-async-small
base:
  task: {name: image}
  devices: [pi3b, pi3b, pi3b-plus, pi3b-plus, hummingboard, hummingboard,
            pi4-4gb, pi4-4gb, pi4-8gb, pi4-8gb]
  training: {optimizer: sgd, batch_size: 16, steps: 20}
  stop: {rounds: 80}
  evaluation: {every: 1}
  simulation: {dropouts: false}
grid:
  - task:
      - name: image
        data: ~/data/cifar10
        size: 16
        subset: {train: 5000, test: 500}
        partition: {kind: hetero-dirichlet, alpha: 0.5}
    strategy:
      - &fedsgd {name: fedsgd, activate: 3}
      - &fedavg {name: fedavg, activate: 3}
      - &semi-fedsgd {name: semi-fedsgd, buffer: 3}
      - &semi-fedavg {name: semi-fedavg, buffer: 3}
    training.learning_rate: [0.1]

  - &femnist
    task:
      - name: image
        data: ~/data/femnist
        size: 14
        subset: {train: 5000, test: 500}
        partition: {kind: hetero-dirichlet, alpha: 0.5}
    training.steps: [40]
    strategy: [*fedsgd, *fedavg, *semi-fedsgd]
    training.learning_rate: [0.1]
  - {<<: *femnist, strategy: [*semi-fedavg], training.learning_rate: [0.2]}

  - &shakespeare
    task:
      - name: text
        data: ~/data/shakespeare
        length: 16
        hidden_size: 64
        subset: {train: 10000, test: 500}
        partition: {kind: natural}
    strategy: [*fedsgd, *fedavg]
    training.learning_rate: [1]
  - {<<: *shakespeare, strategy: [*semi-fedsgd], training.learning_rate: [0.5]}
  - {<<: *shakespeare, strategy: [*semi-fedavg], training.learning_rate: [2]}

  - &sentiment
    task:
      - name: text
        data: ~/data/sentiment140
        length: 16
        hidden_size: 32
        vocabulary: 2048
        subset: {train: 10000, test: 500}
        partition: {kind: log-normal, sigma: 0.5}
    training.batch_size: [64]
    stop.rounds: [160]
    strategy: [*fedsgd, *fedavg]
    training.learning_rate: [2]
  - {<<: *sentiment, strategy: [*semi-fedsgd], training.learning_rate: [0.5]}
  - {<<: *sentiment, strategy: [*semi-fedavg], training.learning_rate: [1]}
seeds: [1, 2, 3]
analysis: {oscillation_threshold: 0.05}
