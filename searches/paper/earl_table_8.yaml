# EARL, Table 8: from no noise to 60%, and noise among similar classes.
# The competitors' tuned learning rates are not published, so each keeps its default.
name: earl_table_8
settings:
  dataset: cifar100
  tasks: 10
  backbone: resnet18
  epochs: 50
  batch_size: 32
  buffer_size: 2000
cases:
  - {noise: none}
  - {noise: symmetric, noise_rate: 0.05}
  - {noise: symmetric, noise_rate: 0.1}
  - {noise: symmetric, noise_rate: 0.2}
  - {noise: symmetric, noise_rate: 0.4}
  - {noise: symmetric, noise_rate: 0.6}
  - {noise: systematic, noise_rate: 0.4}
grid:
  method: [idividemix, puridiver, er_ace, earl]
  seed: [0, 1, 2]
