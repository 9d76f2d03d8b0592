# docs/reference/simulation.md says where these figures come from.
board: Raspberry Pi 4 Model B (8 GB)
epoch_seconds: 65
compute_jitter: 0.05    # assumed
round_trip_seconds: 0.025
link_bits_per_second: 20000000    # assumed
link_jitter: 0.2    # assumed
memory_bytes: 8589934592
cores: 4
tier: high
busy_watts: 6.4    # estimated
idle_watts: 2.7    # estimated
detect: {model: Raspberry Pi 4 Model B, min_memory_bytes: 6442450944}
