# How each of the demo's runs differs from experiments/speech-private.yaml, in the order of running.
# The first is given the time below at most, and the others the time that it took.
FedAvg:
  <<: &all
    privacy.budget: 2
    training.batch_size: 64
    training.learning_rate: 0.5    # it suits all three about equally, on validation clips
    simulation.slowdown: 12
  strategy: {name: fedavg}
  stop: {rounds: 8, time: 15}
FedAsync:
  <<: *all
  strategy: {name: fedasync}
  privacy.updates_per_device: 64    # the fastest board sends eight to the slowest's one
  stop: null
balanced:
  <<: *all
  # Its defaults suit shards over twice as large. This is about FedAvg's noise in a step.
  strategy: {name: balanced, step_noise: 0.06, updates: 8}
  stop: null
