# Amnesia widens the loss gap in the buffer, and adds accuracy. 100 samples a class let a linear head memorise noise.
settings:
  dataset: cifar100
  backbone: timm:resnet18.a1_in1k
  interpolation: bilinear
  freeze: true
  image_size: 128
  train_per_class: 100
  epochs: 50
  buffer_size: 500
  noise_rate: 0.4
  diagnostics: true
grid:
  amnesia: [false, true]
  seed: [0, 1, 2]
cases:
  - {method: earl}
  # As in Fig. 2, where the buffer holds as much noise as the stream.
  - {method: er_ace}
