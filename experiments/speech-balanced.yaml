# yaml-language-server: $schema=experiment.schema.json
# Asynchronous training in which every board spends the same ε. See docs/explanation/balanced.md.
name: speech-balanced
seed: 1
task:
  name: speech-emotion
  data: ~/data/CREMA-D    # leave out where the boards hold their own recordings
  model: ser-linear
training: {optimizer: sgd, learning_rate: 1.5}    # the strategy chooses batches and steps
privacy: {budget: 3, delta: 1e-5}
strategy: {name: balanced}
stop: {time: 2m}
