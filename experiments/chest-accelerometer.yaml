# yaml-language-server: $schema=experiment.schema.json
# Tells seven activities from a chest accelerometer, for wearers never seen. See docs/reference/tables.md.
name: chest-accelerometer
seed: 1
task:
  name: sensor
  data: ~/data/chest-accelerometer    # 1.csv to 15.csv, one for each wearer
  delimiter: ","
  header: false
  encoding: utf-8
  index_column: 1
  feature_columns: [2, 3, 4]
  label_column: 5
  classes: ["1", "2", "3", "4", "5", "6", "7"]
  window: 100    # about 2 s
  scaling: record
  partition:
    kind: natural
    stratified: false
    seed: 0
    validation_speakers: ["11", "12"]
    test_speakers: ["13", "14", "15"]
devices: 3
training: {learning_rate: 0.01, batch_size: 128}
evaluation: {every: 5}
stop: {rounds: 5}
