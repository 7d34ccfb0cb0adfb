# CIFAR-100 in ten tasks on the class token of a frozen DINOv2-base: clean, with random wrong labels, and with human ones.
# If you also run dinov2_inner.yaml, run it first: its features then serve these trials too.
settings:
  dataset: cifar100
  backbone: hf:facebook/dinov2-base
  freeze: true
  image_size: 224
  epochs: 10
  buffer_size: 500

grid:
  method: [ncm, slda, ridge, er_ace, earl]
  noise: [symmetric, human]
  noise_rate: [0, 0.2, 0.4, 0.6]
  seed: [0, 1, 2]
