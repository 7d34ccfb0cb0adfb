# A 5 x 5 grid on a fifth of Fashion-MNIST, to judge fashion_tuning.yaml by.
#
#   python -m earl_ray.sweep searches/checks/fashion_grid.yaml
name: fashion_grid

settings:
  dataset: fashion_mnist
  train_per_class: 1200
  noise_rate: 0.4

grid:
  lr: [0.003, 0.01, 0.03, 0.1, 0.3]
  alpha: [0.1, 0.3, 0.5, 0.7, 0.9]
  seed: [0, 1, 2]
