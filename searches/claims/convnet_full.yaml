# Claim 1 from scratch, on all 50,000 images. About 15 minutes a trial on one core.
settings:
  dataset: cifar100
  backbone: convnet
  epochs: 10
  buffer_size: 2000
  noise_rate: 0.4
grid:
  method: [er_ace, earl]
  seed: [0, 1, 2]
