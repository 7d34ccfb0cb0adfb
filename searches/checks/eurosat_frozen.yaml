# EuroSAT on the frozen features of the smallest ViT.
settings:
  dataset: eurosat
  backbone: timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k
  freeze: true
  noise_rate: 0.4
grid:
  method: [er_ace, earl]
  seed: [0, 1, 2]
