# AER, Fig. 1: the loss of clean and of noisy buffer entries. The paper plots the second task.
# The text gives no buffer size.
name: aer_figure_1
settings:
  dataset: cifar10
  tasks: 5
  backbone: resnet18
  epochs: 50
  noise: symmetric
  noise_rate: 0.4
  buffer_size: 500
  method: er_ace
  diagnostics: true
grid:
  amnesia: [false, true]
  seed: [0, 1, 2, 3, 4]
