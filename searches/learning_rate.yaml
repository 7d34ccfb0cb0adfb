# How do the methods respond to the learning rate?
#
#   python -m earl_ray.sweep searches/learning_rate.yaml
#
# A grid reports test accuracy, so it shows a trend. To choose a value fairly, use tune.yaml.
name: learning_rate

settings:
  dataset: digits
  noise: symmetric
  noise_rate: 0.4
  buffer_size: 100

grid:
  method: [er_ace, earl]
  lr: [1e-2, 3e-2, 0.1, 0.3]
  seed: [0, 1, 2]
