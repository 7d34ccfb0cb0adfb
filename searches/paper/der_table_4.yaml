# DER (Buzzega et al., 2020), Table 4: MNIST in five tasks of two digits, with the settings of its Table 9.
# Its row SGD is finetune, and oEWC is ewc. It gives no learning rate for joint, which takes that of finetune here.
# The replay batches of A-GEM and DER are those in the authors' code at its tag neurips2020.
name: der_table_4
settings:
  dataset: mnist
  backbone: mlp
  epochs: 1
  tasks: 5
  batch_size: 10
  buffer_size: 500
cases:
  - {method: joint, lr: 0.03}
  - {method: finetune, lr: 0.03}
  - {method: ewc, lr: 0.03, ewc_lambda: 90, ewc_gamma: 1}
  - {method: si, lr: 0.1, si_c: 1, si_xi: 0.9}
  - {method: lwf, lr: 0.03, lwf_alpha: 1, lwf_temperature: 2, weight_decay: 0.0005}
  - {method: er, lr: 0.1}
  - {method: gem, lr: 0.03, gem_gamma: 0.5}
  - {method: agem, lr: 0.1, replay_batch_size: 128}
  - {method: icarl, lr: 0.1, weight_decay: 0}
  - {method: der, lr: 0.03, der_alpha: 1, replay_batch_size: 128}
  - {method: derpp, lr: 0.03, derpp_alpha: 1, derpp_beta: 0.5}
grid:
  seed: [0, 1, 2, 3, 4]
