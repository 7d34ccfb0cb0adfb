# EARL, Table 5: ways to fill ER-ACE's buffer. The paper does not say which rows have amnesia or alpha admission.
# Here the three rivals have neither, and Bi-Fold is the whole of EARL.
name: earl_table_5
settings:
  batch_size: 32
  buffer_size: 500
cases:
  - &symmetric_20 {dataset: cifar100, tasks: 10, backbone: resnet18, epochs: 50, noise: symmetric, noise_rate: 0.2, method: earl}
  - {<<: *symmetric_20, method: er_ace, eviction: puridiver}
  - {<<: *symmetric_20, method: er_ace, eviction: rainbow}
  - {<<: *symmetric_20, method: er_ace, eviction: herding}
  - &symmetric_40 {dataset: cifar100, tasks: 10, backbone: resnet18, epochs: 50, noise: symmetric, noise_rate: 0.4, method: earl}
  - {<<: *symmetric_40, method: er_ace, eviction: puridiver}
  - {<<: *symmetric_40, method: er_ace, eviction: rainbow}
  - {<<: *symmetric_40, method: er_ace, eviction: herding}
  - &symmetric_60 {dataset: cifar100, tasks: 10, backbone: resnet18, epochs: 50, noise: symmetric, noise_rate: 0.6, method: earl}
  - {<<: *symmetric_60, method: er_ace, eviction: puridiver}
  - {<<: *symmetric_60, method: er_ace, eviction: rainbow}
  - {<<: *symmetric_60, method: er_ace, eviction: herding}
  - &human {dataset: cifar100, tasks: 10, backbone: resnet18, epochs: 50, noise: human, method: earl}
  - {<<: *human, method: er_ace, eviction: puridiver}
  - {<<: *human, method: er_ace, eviction: rainbow}
  - {<<: *human, method: er_ace, eviction: herding}
  # Fetch it by hand and add data: FOLDER to the first of its cases, or remove them.
  - &food {dataset: food101n, tasks: 5, backbone: timm:vit_base_patch16_224.augreg2_in21k_ft_in1k, epochs: 20, method: earl}
  - {<<: *food, method: er_ace, eviction: puridiver}
  - {<<: *food, method: er_ace, eviction: rainbow}
  - {<<: *food, method: er_ace, eviction: herding}
grid:
  seed: [0, 1, 2]
