# EARL, Table 3: a pretrained ViT-B/16. The paper names no checkpoint.
# The competitors' tuned learning rates are not published, so each keeps its default.
# EARL runs at the paper's SGD 0.03 on every base, also where the base alone uses Adam.
name: earl_table_3
settings:
  backbone: timm:vit_base_patch16_224.augreg2_in21k_ft_in1k
  batch_size: 32
  noise: symmetric
  noise_rate: 0.4
cases:
  - &eurosat {dataset: eurosat, tasks: 5, epochs: 5, method: joint}
  - {<<: *eurosat, method: joint, noise: none}
  - {<<: *eurosat, method: finetune}
  - {<<: *eurosat, method: coda_prompt, buffer_size: 0}
  - {<<: *eurosat, method: l2p, buffer_size: 0}
  - {<<: *eurosat, method: slca, buffer_size: 0}
  - {<<: *eurosat, method: coda_prompt, buffer_size: 500}
  - {<<: *eurosat, method: earl_coda_prompt, buffer_size: 500, optimizer: sgd, lr: 0.03}
  - {<<: *eurosat, method: l2p, buffer_size: 500}
  - {<<: *eurosat, method: earl_l2p, buffer_size: 500, optimizer: sgd, lr: 0.03}
  - {<<: *eurosat, method: slca, buffer_size: 500}
  - {<<: *eurosat, method: earl_slca, buffer_size: 500, optimizer: sgd, lr: 0.03}
  - {<<: *eurosat, method: er_ace, buffer_size: 500}
  - {<<: *eurosat, method: earl, buffer_size: 500}
  - &isic {dataset: isic, tasks: 3, epochs: 30, method: joint}
  - {<<: *isic, method: joint, noise: none}
  - {<<: *isic, method: finetune}
  - {<<: *isic, method: coda_prompt, buffer_size: 0}
  - {<<: *isic, method: l2p, buffer_size: 0}
  - {<<: *isic, method: slca, buffer_size: 0}
  - {<<: *isic, method: coda_prompt, buffer_size: 500}
  - {<<: *isic, method: earl_coda_prompt, buffer_size: 500, optimizer: sgd, lr: 0.03}
  - {<<: *isic, method: l2p, buffer_size: 500}
  - {<<: *isic, method: earl_l2p, buffer_size: 500, optimizer: sgd, lr: 0.03}
  - {<<: *isic, method: slca, buffer_size: 500}
  - {<<: *isic, method: earl_slca, buffer_size: 500, optimizer: sgd, lr: 0.03}
  - {<<: *isic, method: er_ace, buffer_size: 500}
  - {<<: *isic, method: earl, buffer_size: 500}
grid:
  seed: [0, 1, 2]
