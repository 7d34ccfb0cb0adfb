# EARL against ER-ACE on 1,000 CIFAR-10 images of each class. About 5 minutes a trial on one core.
#
#   python -m earl_ray.sweep searches/checks/cifar10_convnet.yaml [--set data=FOLDER]
name: cifar10_convnet

settings:
  dataset: cifar10
  train_per_class: 1000
  backbone: convnet
  epochs: 20
  buffer_size: 500
  noise: symmetric
  noise_rate: 0.4

grid:
  method: [earl, er_ace]
  seed: [0, 1, 2]
