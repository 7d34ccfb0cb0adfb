# Sweeps the q of a loss of your own, and at each q tunes the width of your own backbone. All is in own_parts.py.
name: own_parts
settings:
  dataset: own_parts:waves
  tasks: 5
  buffer_size: 100
  lr: 0.1
  noise_rate: 0.4
  epochs: 10
  method: own_parts:robust_earl
  backbone: own_parts:one_hidden_layer
grid:
  q: [0.1, 0.4, 0.7]
  seed: [0, 1, 2]
tune:
  trials: 4
  space:
    width: {low: 16, high: 256, log: true}
