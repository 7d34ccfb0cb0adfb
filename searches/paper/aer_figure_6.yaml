# AER, Fig. 6: DER++ alone, with the paper's method, and with buffer fitting too.
# The text names no data, so this is Table 1's CIFAR-100 under symmetric noise.
name: aer_figure_6
settings:
  dataset: cifar100
  tasks: 10
  backbone: resnet18
  epochs: 50
  noise: symmetric
  buffer_size: 2000
cases:
  - {method: derpp}
  - {method: earl_derpp}
  - {method: earl_derpp, consolidation: fit}
grid:
  noise_rate: [0.2, 0.4, 0.6]
  seed: [0, 1, 2, 3, 4]
