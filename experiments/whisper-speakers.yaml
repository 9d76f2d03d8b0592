# yaml-language-server: $schema=experiment.schema.json
# ε = 3 for each speaker, with all their clips. Five devices share the noise. See docs/reference/encoders.md.
name: whisper-speakers
seed: 1
task:
  name: speech-emotion
  data: ~/data/CREMA-D
  model: whisper-tiny
  centre: synthetic    # 76 people are too few to measure a mean
  partition: {kind: speaker, hold_out: speakers}
devices: 5
training: {optimizer: sgd, learning_rate: 4, batch_size: full}
privacy: {budget: 3, delta: 1e-5, clip_norm: 0.05, unit: group, noise: distributed, min_cohort: 5}
strategy: {name: fedavg, server_momentum: 0.9, average_last: 10}
stop: {rounds: 40}
