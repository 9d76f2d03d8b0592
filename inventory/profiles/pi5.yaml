# An estimate, scaled from pi4-8gb. docs/reference/simulation.md says how.
board: Raspberry Pi 5 (4 GB or more)
epoch_seconds: 26    # estimated
compute_jitter: 0.05    # assumed
round_trip_seconds: 0.025    # assumed
link_bits_per_second: 20000000    # assumed
link_jitter: 0.2    # assumed
memory_bytes: 4294967296
cores: 4
tier: high
busy_watts: 8    # assumed
idle_watts: 3    # assumed
detect: {model: Raspberry Pi 5 Model B, min_memory_bytes: 3221225472}
