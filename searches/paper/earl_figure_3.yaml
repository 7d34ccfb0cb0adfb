# EARL, Fig. 3: Food-101N, with a pretrained network and without. Fetch it by hand, and pass --set data=FOLDER.
# The text gives no buffer size, and does not name the second network: this is the earlier paper's.
name: earl_figure_3
settings:
  dataset: food101n
  tasks: 5
  epochs: 20
  batch_size: 32
  backbone: timm:vit_base_patch16_224.augreg2_in21k_ft_in1k
  buffer_size: 500
cases:
  - {method: slca, buffer_size: 0}
  - {method: slca}
  - {method: earl_slca, optimizer: sgd, lr: 0.03}
  - {method: er_ace, backbone: resnet34}
  - {method: earl, backbone: resnet34}
grid:
  seed: [0, 1, 2]
