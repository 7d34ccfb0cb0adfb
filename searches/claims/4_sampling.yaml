# Bi-fold beats the other samplers. As in the paper, they stand on plain ER-ACE; then once more with EARL's other parts.
settings:
  dataset: cifar100
  backbone: timm:resnet18.a1_in1k
  interpolation: bilinear
  freeze: true
  image_size: 128
  epochs: 10
  buffer_size: 500
  noise_rate: 0.4
grid:
  method: [er_ace, earl]
  eviction: [bifold, herding, rainbow, puridiver]
  seed: [0, 1, 2]
