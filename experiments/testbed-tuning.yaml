# Compares, on validation clips, what the testbed study leaves open. See docs/explanation/testbed-study.md.
name: testbed-tuning
base:
  task:
    name: speech-emotion
    data: ~/data/CREMA-D
    model: ser-cnn
    partition: {kind: iid, stratified: true, seed: 1, validation_fraction: 0.15}
  devices: [pi3b, pi3b-plus, hummingboard, pi4-4gb, pi4-8gb]
  training: {optimizer: adam, learning_rate: 0.001, batch_size: 128, epochs: 1}
  strategy: {name: fedavg}
  stop: {rounds: 60}
  evaluation: {split: validation, every: 2}
grid:
  - task.spectrogram:
      - {frames: 8, pool: 20}     # 2.6 s of the clip
      - {frames: 16, pool: 8}     # 2.0 s
      - {frames: 16, pool: 10}    # 2.6 s
      - {frames: 16, pool: 13}    # 3.3 s
      - {frames: 32, pool: 5}     # 2.6 s
      - {frames: 128, pool: 1}    # 2.0 s, the default
    training.keep_optimizer: [true]
  - task.spectrogram: [{frames: 16, pool: 10}, {frames: 128, pool: 1}]
    training.keep_optimizer: [false]
seeds: [11]
