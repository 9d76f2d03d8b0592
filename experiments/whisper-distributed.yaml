# yaml-language-server: $schema=experiment.schema.json
# ε = 1 for each clip. Five devices share the noise, and trust each other. See docs/reference/encoders.md.
name: whisper-distributed
seed: 1
task:
  name: speech-emotion
  data: ~/data/CREMA-D
  model: whisper-tiny
  partition: {kind: iid, hold_out: speakers}
devices: 5
training: {optimizer: sgd, learning_rate: 12, batch_size: full}
privacy: {budget: 1, delta: 1e-5, clip_norm: 0.5, noise: distributed, min_cohort: 5}
strategy: {name: fedavg, server_momentum: 0.8, average_last: 20}
stop: {rounds: 41}    # the first centres the features
