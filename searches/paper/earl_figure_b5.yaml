# EARL, Fig. B.5: second-split forgetting time, with 50 epochs on each half.
# Read the columns forgetting_time_clean and forgetting_time_noisy.
name: earl_figure_b5
settings:
  dataset: cifar100
  method: second_split
  epochs: 100
  batch_size: 32
  noise_rate: 0.4
cases:
  - {backbone: resnet18, lr: 0.03}
  - {backbone: timm:vit_base_patch16_224.augreg2_in21k_ft_in1k, lr: 0.01}
grid:
  noise: [symmetric, clip]
  seed: [0, 1, 2]
