# EARL, Table C.9: two online methods, run for many epochs. Its runtimes are ratios of train_seconds.
# A buffer of 50,000, the whole training set, stands for the unlimited one.
# The competitors' tuned learning rates are not published, so each keeps its default.
name: earl_table_c9
settings:
  dataset: cifar10
  tasks: 5
  backbone: resnet18
  epochs: 50
  batch_size: 32
  noise: symmetric
  noise_rate: 0.4
cases:
  - {method: earl, buffer_size: 500}
  - {method: earl, buffer_size: 1000}
  - {method: earl, buffer_size: 2500}
  - {method: earl, buffer_size: 50000}
  - {method: spr, buffer_size: 1000}
  - {method: cnll, buffer_size: 2500}
  - {method: cnll, buffer_size: 50000}
grid:
  seed: [0, 1, 2]
