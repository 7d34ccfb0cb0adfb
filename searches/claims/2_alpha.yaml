# Purity rises with alpha, and alpha beats admission by a mixture of Gaussians.
settings:
  dataset: cifar100
  backbone: timm:resnet18.a1_in1k
  interpolation: bilinear
  freeze: true
  image_size: 128
  epochs: 10
  buffer_size: 2000
grid:
  noise_rate: [0.4, 0.6]
  seed: [0, 1, 2]
cases:
  - {alpha: 0}
  - {alpha: 0.25}
  - {alpha: 0.5}
  - {alpha: 0.75}
  - {alpha: 0.9}
  - {admission: gmm}
