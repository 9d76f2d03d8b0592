# yaml-language-server: $schema=experiment.schema.json
# CIFAR-10 at ε = 3, with a head on a pretrained ResNet-18. See docs/reference/encoders.md.
name: resnet-private
seed: 1
task:
  name: image
  data: ~/data/cifar10
  model: resnet18-pretrained
  size: 128    # a third of the work of the usual 224
  classes: [airplane, automobile, bird, cat, deer, dog, frog, horse, ship, truck]
  partition: {kind: iid, stratified: false}
devices: 5
training: {optimizer: sgd, learning_rate: 12, batch_size: full}
privacy: {budget: 3, delta: 1e-5, clip_norm: 0.5}
strategy: {name: fedavg, server_momentum: 0.8, average_last: 20}
stop: {rounds: 41}    # the first centres the features
