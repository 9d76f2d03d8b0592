# An estimate, scaled from pi3b. docs/reference/simulation.md says how.
board: Raspberry Pi Zero 2 W
epoch_seconds: 672    # estimated
compute_jitter: 0.1    # assumed
round_trip_seconds: 0.175    # assumed
link_bits_per_second: 20000000    # assumed
link_jitter: 0.2    # assumed
dropout_probability: 0.05    # assumed
dropout_seconds: 30    # assumed
memory_bytes: 536870912
cores: 4
tier: low
busy_watts: 2.5    # assumed
idle_watts: 0.8    # assumed
detect: {model: Raspberry Pi Zero 2}
