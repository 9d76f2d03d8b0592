# docs/reference/simulation.md says where these figures come from.
board: Raspberry Pi 3 Model B
epoch_seconds: 560
compute_jitter: 0.1    # assumed
round_trip_seconds: 0.175
link_bits_per_second: 20000000    # assumed
link_jitter: 0.2    # assumed
dropout_probability: 0.05
dropout_seconds: 30    # assumed
memory_bytes: 1073741824
cores: 4
tier: low
busy_watts: 4    # assumed
idle_watts: 1.5    # assumed
detect: {model: 'Raspberry Pi 3 Model B(?! Plus)'}
