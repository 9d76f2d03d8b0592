# yaml-language-server: $schema=experiment.schema.json
# Speech emotion on voices never heard, with a pretrained encoder and no privacy. See docs/reference/encoders.md.
name: whisper-open
seed: 1
task:
  name: speech-emotion
  data: ~/data/CREMA-D
  model: whisper-tiny
  partition: {kind: iid, hold_out: speakers, stratified: false}
devices: 5
training: {optimizer: sgd, learning_rate: 60, batch_size: full}
strategy: {name: fedavg, server_momentum: 0.8, average_last: 20}
stop: {rounds: 41}    # the first centres the features
