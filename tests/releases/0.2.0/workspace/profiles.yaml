# To use these profiles: --set simulation.profiles=THIS_FILE
format: 1
fitted_from: run 20270101-022929-604109 on fleet
profiles:
  hall:
    board: board
    epoch_seconds: 1348.5
    compute_jitter: 0.3489
    overhead_seconds: 0.052222
    round_trip_seconds: 0.004603
    link_bits_per_second: 1000000000000.0
    link_jitter: 0.0
    dropout_probability: 0.0
    dropout_seconds: 30.0
    memory_bytes: 22733127680
    cores: 2
    engine: one-pass
    train_records: 12
  kitchen:
    board: board
    epoch_seconds: 1702.0
    compute_jitter: 0.2125
    overhead_seconds: 0.035172
    round_trip_seconds: 0.013133
    link_bits_per_second: 1000000000000.0
    link_jitter: 0.0
    dropout_probability: 0.0
    dropout_seconds: 30.0
    memory_bytes: 22733127680
    cores: 2
    engine: one-pass
    train_records: 6
