# EARL, Fig. 4: purity across tasks. These are Table 5's trials under symmetric noise, so share its store.
name: earl_figure_4
settings:
  dataset: cifar100
  tasks: 10
  backbone: resnet18
  epochs: 50
  batch_size: 32
  noise: symmetric
  buffer_size: 500
cases:
  - {method: er_ace, eviction: puridiver}
  - {method: er_ace, eviction: rainbow}
  - {method: er_ace, eviction: herding}
  - {method: earl}
grid:
  noise_rate: [0.2, 0.4, 0.6]
  seed: [0, 1, 2]
