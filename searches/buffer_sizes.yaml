# How much memory does EARL need? Runs offline, on the embedded digits.
#
#   python -m earl_ray.sweep searches/buffer_sizes.yaml
#
# Copy this file to start your own. `earl-ray list settings` shows every key, and --dry-run checks the file.
name: buffer_sizes        # results go to results/buffer_sizes, unless you pass --store

settings:                 # the same in every trial
  dataset: digits         # or fashion_mnist, cifar10, cifar100; each brings its own epochs, lr and backbone
  noise: symmetric
  noise_rate: 0.4         # 40% of each class gets a wrong label

grid:                     # one trial for every combination
  method: [er_ace, earl]
  buffer_size: [50, 100, 200]
  seed: [0, 1, 2]         # the summary gives mean ± sd over these
