task: {name: speech-emotion, data: ../clips, model: ser-linear}
devices: 2
training: {optimizer: sgd, learning_rate: 1.5, batch_size: 4, steps: 2}
privacy: {noise_multiplier: 2}
strategy: {name: fedbuff, buffer: 3, server_momentum: 0.5}
stop: {rounds: 4}
