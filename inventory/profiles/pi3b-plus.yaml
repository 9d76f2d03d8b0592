# docs/reference/simulation.md says where these figures come from.
board: Raspberry Pi 3 Model B+
epoch_seconds: 480
compute_jitter: 0.1    # assumed
round_trip_seconds: 0.175
link_bits_per_second: 20000000    # assumed
link_jitter: 0.2    # assumed
dropout_probability: 0.033
dropout_seconds: 30    # assumed
memory_bytes: 1073741824
cores: 4
tier: low
busy_watts: 5.1    # estimated
idle_watts: 1.9    # estimated
detect: {model: Raspberry Pi 3 Model B Plus}
