# AER, Fig. 4: training time and memory, in the columns train_seconds and peak_memory_mb.
# The text names neither data nor methods, so these are Table 1's at 40% on CIFAR-10.
name: aer_figure_4
settings:
  dataset: cifar10
  tasks: 5
  backbone: resnet18
  epochs: 50
  noise: symmetric
  noise_rate: 0.4
  buffer_size: 500
cases:
  - {method: er}
  - {method: er, consolidation: coteaching}
  - {method: er, consolidation: dividemix}
  - {method: gdumb}
  - {method: gdumb, consolidation: coteaching}
  - {method: gdumb, consolidation: dividemix}
  - {method: puridiver}
  - {method: puridiver_me}
  - {method: idividemix}
  - {method: earl}
  - {method: earl, consolidation: fit}
  - {method: earl, consolidation: mixmatch}
grid:
  seed: [0, 1, 2, 3, 4]
