# The grid of "An Experimental Study of Different Aggregation Schemes in Semi-Asynchronous Federated
# Learning": its Table 1, cell for cell. It takes months of CPU time, so run the rows that you need.
# The paper gives no K, learning rates, or device count for images: these are ours, and untuned.
# docs/explanation/semi-async-study.md has the results of semi-async-small.yaml.
name: semi-async-study
base:
  task: {name: image}
  devices: [pi3b, pi3b-plus, hummingboard, pi4-4gb, pi4-8gb,
            pi3b, pi3b-plus, hummingboard, pi4-4gb, pi4-8gb,
            pi3b, pi3b-plus, hummingboard, pi4-4gb, pi4-8gb,
            pi3b, pi3b-plus, hummingboard, pi4-4gb, pi4-8gb,
            pi3b, pi3b-plus, hummingboard, pi4-4gb, pi4-8gb,
            pi3b, pi3b-plus, hummingboard, pi4-4gb, pi4-8gb,
            pi3b, pi3b-plus, hummingboard, pi4-4gb, pi4-8gb,
            pi3b, pi3b-plus, hummingboard, pi4-4gb, pi4-8gb,
            pi3b, pi3b-plus, hummingboard, pi4-4gb, pi4-8gb,
            pi3b, pi3b-plus, hummingboard, pi4-4gb, pi4-8gb]
  training: {optimizer: sgd, learning_rate: 0.05, batch_size: 32, epochs: 1}
  stop: {rounds: 400}
  evaluation: {every: 1}
  simulation: {dropouts: false}
grid:
  - task.data: [~/data/cifar10, ~/data/cifar100, ~/data/femnist]
    task.model: [resnet18-bn, vgg16-bn, cnn]
    task.partition:
      - {kind: hetero-dirichlet, alpha: 0.1}
      - {kind: hetero-dirichlet, alpha: 0.5}
      - {kind: hetero-dirichlet, alpha: 1}
      - {kind: shards, labels: 2}
      - {kind: shards, labels: 5}
      - {kind: shards, labels: 10}
      - {kind: unbalanced-dirichlet, sigma: 0.1}
      - {kind: unbalanced-dirichlet, sigma: 0.5}
      - {kind: unbalanced-dirichlet, sigma: 1}
    strategy: &modes
      - {name: fedsgd, activate: 10}         # the paper's SS
      - {name: fedavg, activate: 10}         # SA
      - {name: semi-fedsgd, buffer: 10}      # AS
      - {name: semi-fedavg, buffer: 10}      # AA
  - task: [{name: text, data: ~/data/shakespeare, partition: natural}]
    devices: [100, 300]    # of one speed, but roles differ in length, and so do their epochs
    training.learning_rate: [1.0]
    strategy: *modes
  - task: [{name: text, data: ~/data/sentiment140}]
    task.partition:
      - {kind: log-normal, sigma: 0.1}
      - {kind: log-normal, sigma: 0.5}
      - {kind: log-normal, sigma: 1}
    training.learning_rate: [1.0]
    strategy: *modes
seeds: [1, 2, 3]
analysis: {oscillation_threshold: 0.05}
