# yaml-language-server: $schema=experiment.schema.json
# The sentiment of tweets at ε = 3, with a head on a pretrained MiniLM. See docs/reference/encoders.md.
name: minilm-private
seed: 1
task:
  name: text
  data: ~/data/sentiment140
  model: minilm
  encoding: latin-1
  classes: [negative, positive]
  subset: {train_fraction: 0.002}    # about 3,200 of the 1.6 million
  partition: {kind: iid, stratified: false}
devices: 5
training: {optimizer: sgd, learning_rate: 30, batch_size: full}
privacy: {budget: 3, delta: 1e-5, clip_norm: 0.5}
strategy: {name: fedavg, server_momentum: 0.8, average_last: 20}
stop: {rounds: 41}    # the first centres the features
