# Without noise, EARL costs little.
settings:
  dataset: cifar100
  backbone: timm:resnet18.a1_in1k
  interpolation: bilinear
  freeze: true
  image_size: 128
  epochs: 10
  buffer_size: 2000
grid:
  method: [er_ace, earl]
  seed: [0, 1, 2]
