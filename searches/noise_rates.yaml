# How do the methods hold up as more labels go wrong?
#
#   python -m earl_ray.sweep searches/noise_rates.yaml
name: noise_rates

settings:
  dataset: digits
  buffer_size: 100

cases:                    # settings that go together; each case meets the whole grid
  - {noise: symmetric, noise_rate: 0}
  - {noise: symmetric, noise_rate: 0.2}
  - {noise: symmetric, noise_rate: 0.4}
  - {noise: symmetric, noise_rate: 0.6}
  - {noise: asymmetric, noise_rate: 0.2}   # always to the next class

grid:
  method: [er_ace, earl]
  seed: [0, 1, 2]
