# AER, Table 4: SPR and CNLL at the same total memory. SPR spreads all its 7,000 iterations over 25 epochs.
# A buffer of 50,000, the whole training set, stands for the unlimited one.
# The tuned learning rates are not published, so each method keeps its default.
name: aer_table_4
settings:
  dataset: cifar10
  tasks: 5
  backbone: resnet18
  noise: symmetric
  noise_rate: 0.4
cases:
  - {method: cnll, epochs: 1, buffer_size: 2500}
  - {method: cnll, epochs: 1, buffer_size: 50000}
  - {method: cnll, epochs: 50, buffer_size: 2500}
  - {method: cnll, epochs: 50, buffer_size: 50000}
  - {method: earl, epochs: 50, buffer_size: 2500}
  - {method: earl, epochs: 50, buffer_size: 50000}
  - {method: spr, epochs: 25, buffer_size: 1000, spr_expert_epochs: 4000, spr_base_epochs: 3000}
  - {method: earl, epochs: 25, buffer_size: 1000}
grid:
  seed: [0, 1, 2, 3, 4]
