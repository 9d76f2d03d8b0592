# yaml-language-server: $schema=experiment.schema.json
# Speech emotion recognition at its most accurate, without privacy. See docs/reference/speech-models.md.
name: speech-accurate
seed: 1
task:
  name: speech-emotion
  data: ~/data/CREMA-D    # leave out where the boards hold their own recordings
  model: ser-mlp
  partition: {kind: iid, stratified: false}    # as in speech-private.yaml, so that the two compare
training: {optimizer: adam, learning_rate: 0.002, batch_size: 128, epochs: 2}
strategy: {name: fedavg}
stop: {rounds: 30}
