# EARL, Table 7: admission. Its heading says ER-ACE, and its value at alpha 0.75 is EARL's in Table 2.
# Its purity is the column mean_purity.
name: earl_table_7
settings:
  dataset: cifar100
  tasks: 10
  backbone: resnet18
  epochs: 50
  batch_size: 32
  noise: symmetric
  method: earl
  buffer_size: 2000
cases:
  - {alpha: 0}
  - {alpha: 0.25}
  - {alpha: 0.5}
  - {alpha: 0.75}
  - {alpha: 0.9}
  - {admission: gmm}
grid:
  noise_rate: [0.4, 0.6]
  seed: [0, 1, 2]
