# Ridge on CIFAR-100 in ten tasks, on the class token and the mean patch of the last four blocks of a frozen DINOv2-base.
# The features are computed once, in about two hours of one core with native bf16. They also serve dinov2.yaml.
settings:
  dataset: cifar100
  method: ridge
  backbone: hf:facebook/dinov2-base
  image_size: 224
  inner_layers: 3

grid:
  noise: [symmetric, human]
  noise_rate: [0, 0.4]
  seed: [0, 1, 2]
