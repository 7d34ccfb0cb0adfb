# A method of your own: own_method.py lies beside this file, and travels to the workers with the sweep.
name: own_method
settings:
  dataset: digits
  noise_rate: 0.4
grid:
  method: [earl, "own_method:robust_earl"]
  seed: [0, 1, 2]
