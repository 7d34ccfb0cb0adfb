# alpha: auto on frozen CIFAR-100, against the fixed alpha that was best on validation data and other seeds.
settings:
  dataset: cifar100
  backbone: timm:resnet18.a1_in1k
  freeze: true
  image_size: 128
  buffer_size: 2000
  epochs: 10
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
