# AER, Fig. 3: accuracy with LASS and with ABS, which is bifold. Diagnostics add Section 5.2's Lipschitz estimate.
# The figure is known only from Section 5.1's mention of it, so the data and the buffer size are guesses.
name: aer_figure_3
settings:
  dataset: cifar10
  tasks: 5
  backbone: resnet18
  epochs: 50
  noise: symmetric
  buffer_size: 500
  diagnostics: true
cases:
  - {method: er_ace}
  - {method: earl, eviction: lass}
  - {method: earl}
grid:
  noise_rate: [0.2, 0.4, 0.6]
  seed: [0, 1, 2, 3, 4]
