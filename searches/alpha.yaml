# How much of each batch should the buffer refuse? Purity should rise with alpha.
#
#   python -m earl_ray.sweep searches/alpha.yaml
name: alpha

settings:
  dataset: digits
  noise: symmetric
  noise_rate: 0.4
  buffer_size: 100

grid:
  method: [er_ace, earl]             # er_ace has no alpha, so it runs once for each seed
  alpha: [0, 0.25, 0.5, 0.75, 0.9]   # a share: 0.75 keeps the 8 lowest losses of 32
  seed: [0, 1, 2]
