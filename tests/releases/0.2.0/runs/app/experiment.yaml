format: 1
name: numpy-app
seed: 0
simulation:
  jitter: true
  dropouts: true
  pace_changes: []
app:
  folder: own/b963e5f12951b3fb
  id: flowerbed/numpy-app
  run_config:
    num-server-rounds: 3
    learning-rate: 0.1
    model-file: /srv/numpy-app/model.npy
  node_config: {}
  nodes: {}
