# Twenty tuning trials over the range that fashion_grid.yaml covers.
#
#   python -m earl_ray.sweep searches/checks/fashion_tuning.yaml
name: fashion_tuning

settings:
  dataset: fashion_mnist
  train_per_class: 1200
  noise_rate: 0.4

grid:
  seed: [0, 1, 2]

tune:
  trials: 20
  space:
    lr: {low: 0.003, high: 0.3, log: true}
    alpha: {low: 0.1, high: 0.9}
