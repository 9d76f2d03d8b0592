# A sweep over a Flower app's run config.
base:
  app:
    folder: numpy-app
    run_config: {num-server-rounds: 10}
  devices: 3
grid:
  app.run_config.learning-rate: [0.02, 0.1]
