# yaml-language-server: $schema=experiment.schema.json
# Speech emotion at ε = 3 for each clip. Each device adds all of its own noise. See docs/reference/encoders.md.
name: whisper-local
seed: 1
task:
  name: speech-emotion
  data: ~/data/CREMA-D
  model: whisper-tiny
  partition: {kind: iid, hold_out: speakers}
devices: 5
training: {optimizer: sgd, learning_rate: 12, batch_size: full}
privacy: {budget: 3, delta: 1e-5, clip_norm: 0.5}
strategy: {name: fedavg, server_momentum: 0.8, average_last: 20}
stop: {rounds: 41}    # the first centres the features
