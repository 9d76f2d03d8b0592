task: {name: speech-emotion, model: ser-linear}
devices: [hall]
training: {optimizer: sgd, batch_size: full, steps: 1}
privacy: {noise_multiplier: 2}
strategy: scaffold
stop: {rounds: 2}
