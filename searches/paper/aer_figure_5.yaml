# AER, Fig. 5: the final buffer's purity and diversity by class.
# The paper measures diversity in the joint model's features, so that model is kept.
# The text gives no buffer size.
name: aer_figure_5
settings:
  dataset: cifar10
  tasks: 5
  backbone: resnet18
  epochs: 50
  noise: symmetric
  noise_rate: 0.4
  buffer_size: 500
cases:
  - {method: earl}
  - {method: earl, eviction: lass}
  - {method: puridiver_me}
  - {method: joint, save_model: true}
grid:
  seed: [0, 1, 2, 3, 4]
