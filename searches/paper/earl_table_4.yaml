# EARL, Table 4: six tasks of language inference, for 3 or 20 epochs by task. The paper names no network.
name: earl_table_4
settings:
  dataset: glue_nli
  backbone: hf:google-bert/bert-base-uncased
  batch_size: 16
  optimizer: adamw
  lr: 3e-4
  weight_decay: 0.01
  noise: symmetric
  buffer_size: 5000
grid:
  noise_rate: [0.2, 0.4]
  method: [joint, finetune, er_ace, earl]
  seed: [0, 1, 2]
