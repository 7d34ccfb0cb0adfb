# earl_plus on 1,000 CIFAR-10 images of each class, on seeds that played no part in its making. 5 to 9 minutes a trial.
settings:
  dataset: cifar10
  train_per_class: 1000
  backbone: convnet
  epochs: 20
  noise_rate: 0.4
grid:
  seed: [10, 11, 12, 13, 14]
cases:
  - {method: earl}
  - {method: earl, consolidation: fit}
  - {method: earl_plus}
