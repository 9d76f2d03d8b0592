# The grid of Mohammadi et al. 2025 (arXiv 2505.07041): 7 strategies, 5 noise levels and 10 seeds.
# docs/explanation/testbed-study.md has the results. See what it costs first: flowerbed plan testbed-study.yaml
name: testbed-study
base:
  task:
    name: speech-emotion
    data: ~/data/CREMA-D
    model: ser-cnn
    partition: {kind: iid, stratified: true}    # the study's equal shards; ε is conditional on them
  devices: [pi3b, pi3b-plus, hummingboard, pi4-4gb, pi4-8gb]
  # The study measured CPU time and memory with Opacus: for those, add --set training.engine=opacus.
  training: {optimizer: adam, learning_rate: 0.001, batch_size: 128, epochs: 1}
  privacy: {noise_multiplier: 1.0, clip_norm: 1.0, delta: 1e-5, accountant: moments}
  strategy: {name: fedavg}
  stop: {rounds: 60}
grid:
  - {strategy.name: [fedavg], privacy: [null]}
  - {strategy.name: [fedavg], privacy.noise_multiplier: &noise [0.5, 1.0, 1.5, 2.0]}
  - strategy.name: [fedasync]
    strategy.alpha: &alphas [0.2, 0.4, 0.6]
    strategy.staleness: &weightings [inverse, constant]    # α / (1 + staleness), or plain α
    stop.rounds: [300]    # a round is one update, so this is as much training as FedAvg's
    privacy: [null]
  - strategy.name: [fedasync]
    strategy.alpha: *alphas
    strategy.staleness: *weightings
    stop.rounds: [300]
    privacy.noise_multiplier: *noise
seeds: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
analysis: {target_accuracy: 0.6}
