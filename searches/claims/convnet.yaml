# Claims 1 and 5 from scratch. Without augmentation, 30 epochs memorise the noise. 7 to 11 minutes a trial on one core.
settings:
  dataset: cifar100
  train_per_class: 100
  backbone: convnet
  augment: false
  epochs: 30
  buffer_size: 500
  noise_rate: 0.4
grid:
  seed: [0, 1, 2]
cases:
  - {method: er_ace}
  - {method: earl, amnesia: false}
  - {method: earl}
