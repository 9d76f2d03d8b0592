# yaml-language-server: $schema=experiment.schema.json
# Speech emotion recognition at ε = 3, with a model made for DP. See docs/reference/speech-models.md.
name: speech-private
seed: 1
task:
  name: speech-emotion
  data: ~/data/CREMA-D    # leave out where the boards hold their own recordings
  model: ser-linear
  partition: {kind: iid}    # add 'hold_out: speakers' to test on voices never heard
training: {optimizer: sgd, learning_rate: 1.5, batch_size: 128, epochs: 1}
privacy: {budget: 3, delta: 1e-5, clip_norm: 1.0}    # the noise is calibrated to last the rounds
strategy: {name: fedavg}
stop: {rounds: 20}
