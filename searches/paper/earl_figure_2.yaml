# EARL, Fig. 2: the loss gap in the stream and in the buffer. The paper plots the second task, and gives no buffer size.
name: earl_figure_2
settings:
  dataset: cifar10
  tasks: 5
  backbone: resnet18
  epochs: 50
  batch_size: 32
  noise: symmetric
  noise_rate: 0.4
  method: er
  buffer_size: 500
  diagnostics: true
grid:
  amnesia: [false, true]
  seed: [0, 1, 2]
