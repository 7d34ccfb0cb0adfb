# How many of EARL's gains over ER-ACE get a verdict from three seeds?
name: verdicts

settings:
  dataset: digits
  noise: symmetric

grid:
  method: [er_ace, earl]
  buffer_size: [50, 200]
  noise_rate: [0.3, 0.45, 0.6]
  lr: [0.03, 0.1]
  seed: [0, 1, 2]
