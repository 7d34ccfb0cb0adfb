# Let Optuna choose lr and alpha, from held-out training data with its noisy labels. The test set has no say.
#
#   python -m earl_ray.sweep searches/tune.yaml
name: tune

settings:
  dataset: digits
  noise: symmetric
  noise_rate: 0.4
  buffer_size: 100

grid:                     # one study for each combination, seeds aside
  method: [er_ace, earl]
  seed: [0, 1, 2]         # the search runs on the first; the winner is retrained on all data for each

tune:
  trials: 20
  space:
    lr: {low: 3e-3, high: 0.3, log: true}
    alpha: [0.5, 0.75, 0.9]   # er_ace has no alpha, so its study tunes lr alone
  # validation: 0.2       # share of the training data that is held out
  # space_for: {er_ace: {lr: {low: 0.01, high: 0.1}}}   # one method's own ranges
  # ablate: [{amnesia: false}]   # also runs at each winner that it changes
  # trade_off: memory_mb  # find the whole front of accuracy against this cost
  # parallel: 64          # trials of one study that run side by side
  # prune: halving        # only the best go on after 2 and 4 tasks; true stops those below the median
  # seeds: 2              # score the best three points on so many seeds
