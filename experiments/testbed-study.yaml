# The grid of Mohammadi et al. 2025 (arXiv 2505.07041): 7 strategies, 5 noise levels and 10 seeds.
# docs/explanation/testbed-study.md has the results. See what it costs first: flowerbed plan testbed-study.yaml
name: testbed-study
base:
  task:
    name: speech-emotion
    data: ~/data/CREMA-D
    model: ser-cnn
    spectrogram: {frames: 16, pool: 10}    # this and keep_optimizer are from testbed-tuning.yaml
    # The study's equal shards, on which ε is conditional. Its seed keeps the tuning off the test clips.
    partition: {kind: iid, stratified: true, seed: 1}
  devices: [pi3b, pi3b-plus, hummingboard, pi4-4gb, pi4-8gb]
  # The study measured CPU time and memory with Opacus: for those, add --set training.engine=opacus.
  training: {optimizer: adam, learning_rate: 0.001, batch_size: 128, epochs: 1, keep_optimizer: true}
  privacy: {noise_multiplier: 1.0, clip_norm: 1.0, delta: 1e-5, accountant: moments}
  strategy: {name: fedavg}
  stop: {rounds: 60}
  simulation:
    # The usual profiles give the study's seconds a round at 128 frames, which are 7.9 times the work.
    # These give the same seconds at 16.
    profiles:
      pi3b: &pi3 {epoch_seconds: 4424, compute_jitter: 0.1, round_trip_seconds: 0.175, link_jitter: 0.2,
                  dropout_probability: 0.05}
      pi3b-plus: {<<: *pi3, epoch_seconds: 3792, dropout_probability: 0.033}
      hummingboard: {epoch_seconds: 1659, compute_jitter: 0.05, round_trip_seconds: 0.075, link_jitter: 0.2}
      pi4-4gb: &pi4 {epoch_seconds: 592.5, compute_jitter: 0.05, round_trip_seconds: 0.025, link_jitter: 0.2}
      pi4-8gb: {<<: *pi4, epoch_seconds: 513.5}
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
