# The methods for pretrained ViTs, on the smallest one, at the size of EuroSAT's own images.
settings:
  dataset: eurosat
  train_per_class: 60
  backbone: timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k
  image_size: 64
  epochs: 20
  noise_rate: 0.4
cases:
  - {method: l2p, buffer_size: 0}
  - {method: l2p, buffer_size: 100}
  - {method: earl_l2p, buffer_size: 100}
  - {method: coda_prompt, buffer_size: 0}
  - {method: coda_prompt, buffer_size: 100}
  - {method: earl_coda_prompt, buffer_size: 100}
  - {method: earl_coda_prompt, buffer_size: 100, amnesia: false}
  - {method: slca, buffer_size: 0}
  - {method: slca, buffer_size: 100}
  - {method: earl_slca, buffer_size: 100}
