# The whole question at once: alpha, learning rate, buffer size and noise rate, for EARL and two rivals.
# The report opens with what is best where, and has a figure for each axis.
#
#   python -m earl_ray.sweep searches/four_axes.yaml
#   earl-ray report results/four_axes
name: four_axes

settings:
  dataset: digits
  noise: symmetric

grid:
  method: [er_ace, derpp, earl]
  alpha: [0.5, 0.75, 0.9]          # only earl has it, so the rivals run once for the three values
  lr: [0.03, 0.1]
  buffer_size: [50, 200]
  noise_rate: [0.2, 0.4, 0.6]
  seed: [0, 1, 2]
