# earl_plus on frozen CIFAR-100, on seeds that played no part in its making.
settings:
  dataset: cifar100
  backbone: timm:resnet18.a1_in1k
  freeze: true
  image_size: 128
  buffer_size: 2000
  epochs: 10
  noise: symmetric
  noise_rate: 0.4
grid:
  seed: [10, 11, 12, 13, 14]
cases:
  - {method: earl}
  - {method: earl, consolidation: fit}
  - {method: slda}
  - {method: earl_plus}
  - {method: earl, noise: human}
  - {method: earl_plus, noise: human}
  - {method: earl, noise: none}
  - {method: earl_plus, noise: none}
