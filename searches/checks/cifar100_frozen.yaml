# All of CIFAR-100 on frozen features. They take one core about 20 minutes, once.
settings:
  dataset: cifar100
  backbone: timm:resnet18.a1_in1k
  freeze: true
  image_size: 128
  noise_rate: 0.4
  buffer_size: 2000
  epochs: 10
grid:
  method: [er_ace, earl]
  seed: [0, 1, 2]
