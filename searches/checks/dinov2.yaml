# CIFAR-100 in ten tasks on the frozen features of DINOv2-base: clean, with random wrong labels, and with human ones.
# The features are computed once and serve every trial. On a CPU they take about half a second an image.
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
