# EARL, Fig. 1: the loss of clean and of noisy samples, over 1 epoch and over 50.
# The paper names no method, so both joint training and replay run.
name: earl_figure_1
settings:
  dataset: cifar100
  tasks: 10
  backbone: resnet18
  batch_size: 32
  noise: symmetric
  noise_rate: 0.4
  buffer_size: 500
grid:
  method: [joint, er_ace]
  epochs: [1, 50]
  seed: [0, 1, 2]
