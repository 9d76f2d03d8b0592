# yaml-language-server: $schema=experiment.schema.json
# Estimates carbon monoxide, in mg/m³, from an array of cheap gas sensors. See docs/reference/tables.md.
name: air-quality
seed: 1
task:
  name: table
  data: ~/data/air-quality
  encoding: utf-8
  feature_columns: [PT08.S1(CO), PT08.S2(NMHC), PT08.S3(NOx), PT08.S4(NO2), PT08.S5(O3), T, RH]
  target_column: CO(GT)
  missing: [-200]
  scaling:    # round figures for the sensors' and the weather's usual ranges
    PT08.S1(CO): {mean: 1000, std: 300}
    PT08.S2(NMHC): {mean: 1000, std: 300}
    PT08.S3(NOx): {mean: 1000, std: 300}
    PT08.S4(NO2): {mean: 1000, std: 300}
    PT08.S5(O3): {mean: 1000, std: 300}
    T: {mean: 20, std: 10}
    RH: {mean: 50, std: 20}
    CO(GT): {mean: 2, std: 2}
  partition: {kind: iid, stratified: false, seed: 1, validation_fraction: 0.15}
devices: 3
training: {learning_rate: 0.01, batch_size: 128}
evaluation: {every: 5}
stop: {rounds: 10}
