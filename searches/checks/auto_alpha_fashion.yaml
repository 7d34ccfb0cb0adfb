# alpha: auto on a quarter of Fashion-MNIST, against the fixed alpha that was best on validation data and other seeds.
settings:
  dataset: fashion_mnist
  train_per_class: 1500
grid:
  seed: [10, 11, 12, 13, 14]
cases:
  - {noise_rate: 0, alpha: 0.25}
  - {noise_rate: 0, alpha: auto}
  - {noise_rate: 0.2, alpha: 0.5}
  - {noise_rate: 0.2, alpha: auto}
  - {noise_rate: 0.4, alpha: 0.5}
  - {noise_rate: 0.4, alpha: auto}
  - {noise_rate: 0.6, alpha: 0.75}
  - {noise_rate: 0.6, alpha: auto}
