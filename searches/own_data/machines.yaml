# Your own table. machines.csv holds simulated readings of a pump over three months, with 30% wrong labels.
# Its task column gives the order of arrival. true_label is optional, and serves only for measuring.
name: machines
settings:
  dataset: custom
  data: machines.csv
grid:
  method: [finetune, er_ace, earl, earl_plus, ridge]
  seed: [0, 1, 2]
