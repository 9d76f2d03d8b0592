# A few minutes' worth of semi-async-study.yaml: smaller inputs and models, and 40 short rounds.
# docs/explanation/semi-async-study.md has the results, and says how the learning rates were chosen.
name: semi-async-small
base:
  task: {name: image}
  devices: [pi3b, pi3b, pi3b-plus, pi3b-plus, hummingboard, hummingboard,
            pi4-4gb, pi4-4gb, pi4-8gb, pi4-8gb]
  training: {optimizer: sgd, batch_size: 16, steps: 10}
  stop: {rounds: 40}
  evaluation: {every: 1}
  simulation: {dropouts: false}
grid:
  - strategy: &modes
      - {name: fedsgd, activate: 3}
      - {name: fedavg, activate: 3}
      - {name: semi-fedsgd, buffer: 3}
      - {name: semi-fedavg, buffer: 3}
    task:
      - name: image
        data: ~/data/cifar10
        size: 16
        subset: {train: 5000, test: 500}
        partition: {kind: hetero-dirichlet, alpha: 0.5}
    training.learning_rate: [0.1]
  - strategy: *modes
    task:
      - name: image
        data: ~/data/femnist
        size: 14
        subset: {train: 5000, test: 500}
        partition: {kind: hetero-dirichlet, alpha: 0.5}
    training.learning_rate: [0.1]
  - strategy: *modes
    task:
      - name: text
        data: ~/data/shakespeare
        length: 16
        hidden_size: 64
        subset: {train: 10000, test: 500}
        partition: {kind: natural}
    training.learning_rate: [1.0]
  - strategy: *modes
    task:
      - name: text
        data: ~/data/sentiment140
        length: 16
        hidden_size: 64
        vocabulary: 2048
        subset: {train: 10000, test: 500}
        partition: {kind: log-normal, sigma: 0.5}
    training.learning_rate: [1.0]
seeds: [1, 2, 3]
analysis: {oscillation_threshold: 0.05}
