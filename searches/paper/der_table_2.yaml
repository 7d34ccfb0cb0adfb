# DER (Buzzega et al., 2020), Table 2: MNIST in 20 tasks of permuted or of rotated digits, with the settings of its Table 9.
# Its row SGD is finetune, and oEWC is ewc. It gives no learning rate for joint, which takes that of finetune here.
name: der_table_2
settings:
  dataset: mnist
  backbone: mlp
  epochs: 1
  tasks: 20
  batch_size: 128
  buffer_size: 500
cases:
  - {scenario: permuted, method: joint, lr: 0.2}
  - {scenario: permuted, method: finetune, lr: 0.2}
  - {scenario: permuted, method: ewc, lr: 0.1, ewc_lambda: 0.7, ewc_gamma: 1}
  - {scenario: permuted, method: si, lr: 0.1, si_c: 0.5, si_xi: 1}
  - {scenario: permuted, method: er, lr: 0.2}
  - {scenario: permuted, method: gem, lr: 0.1, gem_gamma: 0.5}
  - {scenario: permuted, method: agem, lr: 0.1}
  - {scenario: permuted, method: der, lr: 0.2, der_alpha: 1}
  - {scenario: permuted, method: derpp, lr: 0.2, derpp_alpha: 1, derpp_beta: 0.5}
  - {scenario: rotated, method: joint, lr: 0.2}
  - {scenario: rotated, method: finetune, lr: 0.2}
  - {scenario: rotated, method: ewc, lr: 0.1, ewc_lambda: 0.7, ewc_gamma: 1}
  - {scenario: rotated, method: si, lr: 0.1, si_c: 1, si_xi: 1}
  - {scenario: rotated, method: er, lr: 0.2}
  - {scenario: rotated, method: gem, lr: 0.01, gem_gamma: 0.5}
  - {scenario: rotated, method: agem, lr: 0.3}
  - {scenario: rotated, method: der, lr: 0.2, der_alpha: 0.5}
  - {scenario: rotated, method: derpp, lr: 0.2, derpp_alpha: 0.5, derpp_beta: 1}
grid:
  seed: [0, 1, 2, 3, 4]
