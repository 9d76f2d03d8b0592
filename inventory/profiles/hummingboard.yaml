# docs/reference/simulation.md says where these figures come from.
board: HummingBoard (i.MX8M)
epoch_seconds: 210
compute_jitter: 0.05    # assumed
round_trip_seconds: 0.075
link_bits_per_second: 20000000    # assumed
link_jitter: 0.2    # assumed
memory_bytes: 1073741824
cores: 4
tier: low
busy_watts: 5    # assumed
idle_watts: 3    # assumed
detect: {model: '(?i)i\.?MX ?8M.*HummingBoard'}
