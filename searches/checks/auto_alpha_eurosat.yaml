# alpha: auto on frozen EuroSAT, against the fixed alpha that was best on validation data and other seeds.
settings:
  dataset: eurosat
  backbone: timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k
  freeze: true
grid:
  seed: [10, 11, 12, 13, 14]
cases:
  - {noise_rate: 0, alpha: 0}
  - {noise_rate: 0, alpha: auto}
  - {noise_rate: 0.2, alpha: 0.25}
  - {noise_rate: 0.2, alpha: auto}
  - {noise_rate: 0.4, alpha: 0.5}
  - {noise_rate: 0.4, alpha: auto}
  - {noise_rate: 0.6, alpha: 0.75}
  - {noise_rate: 0.6, alpha: auto}
