# AER, Fig. 7: how fast the noisy samples of the second task are learned, with amnesia and without.
# The text gives neither noise rate nor buffer size.
name: aer_figure_7
settings:
  dataset: cifar10
  tasks: 5
  backbone: resnet18
  epochs: 50
  noise: symmetric
  noise_rate: 0.4
  buffer_size: 500
  method: earl
grid:
  amnesia: [false, true]
  seed: [0, 1, 2, 3, 4]
