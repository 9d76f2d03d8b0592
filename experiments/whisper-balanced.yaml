# yaml-language-server: $schema=experiment.schema.json
# Asynchronous training at ε = 3 on five boards of unequal speed. See docs/reference/encoders.md.
name: whisper-balanced
seed: 1
task:
  name: speech-emotion
  data: ~/data/CREMA-D
  model: whisper-tiny
  partition: {kind: iid, hold_out: speakers}
training: {optimizer: sgd, learning_rate: 20}    # the strategy chooses batches and steps
privacy: {budget: 3, delta: 1e-5, clip_norm: 0.5}
strategy: {name: balanced}
stop: {time: 2m}
