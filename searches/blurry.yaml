# PuriDivER's online benchmark: one pass in batches of 16, blurry task boundaries, and noisy labels.
# This runs it on a tenth of Fashion-MNIST, in a few minutes on a laptop.
# For its full size: --set dataset=cifar10 --set train_per_class=null --set lr=0.05 --set consolidation_epochs=255
settings:
  dataset: fashion_mnist
  train_per_class: 600
  class_order: shuffled
  blur: 0.1
  epochs: 1
  batch_size: 16
  buffer_size: 500
  anytime_every: 200
  consolidation_epochs: 15
grid:
  method: [earl, earl_plus, er_ace, er, derpp, gdumb, puridiver]
  noise_rate: [0.2, 0.6]
  seed: [0, 1, 2]
