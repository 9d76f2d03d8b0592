base: tones.yaml
grid: {stop.rounds: [1]}
seeds: [1, 2]
