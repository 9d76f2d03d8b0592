# yaml-language-server: $schema=experiment.schema.json
# QA-HFL on MNIST, as in its paper's first experiment. See docs/explanation/qa-hfl.md.
name: qa-hfl
seed: 1
task:
  name: image
  data: ~/data/mnist
  model: tiered
  quality: by-tier
  subset: {train: 5000}
  partition: {kind: primary-classes, labels: 3, share: 0.8, stratified: true}    # Gini about 0.52, as in the paper
devices: [low-end, low-end, low-end, low-end, low-end, low-end,
          mid-range, mid-range, mid-range, mid-range, mid-range, mid-range, mid-range, mid-range,
          high-end, high-end, high-end, high-end, high-end, high-end]
training: {optimizer: adam, learning_rate: 0.001, batch_size: 32, epochs: 5}    # tiers lower these
strategy: {name: qa-hfl}
stop: {rounds: 3}
evaluation: {every: 3}
simulation:
  profiles:    # RAM, cores and links are the paper's Table 2; the speeds are assumed
    low-end: {tier: low, memory_bytes: 536870912, cores: 2, link_bits_per_second: 1e6, epoch_seconds: 560}
    mid-range: {tier: mid, memory_bytes: 2147483648, cores: 4, link_bits_per_second: 10e6, epoch_seconds: 210}
    high-end: {tier: high, memory_bytes: 6442450944, cores: 8, link_bits_per_second: 50e6, epoch_seconds: 65}
