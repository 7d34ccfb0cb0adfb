# EARL beats its base, for ER-ACE and DER++, at two buffer sizes, under symmetric and human noise.
settings:
  dataset: cifar100
  backbone: timm:resnet18.a1_in1k
  interpolation: bilinear
  freeze: true
  image_size: 128
  epochs: 10
grid:
  method: [er_ace, earl, derpp, earl_derpp]
  buffer_size: [500, 2000]
  noise: [symmetric, human]
  noise_rate: [0.4]
  seed: [0, 1, 2]
