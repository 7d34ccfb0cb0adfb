# AER, Table 3: Food-101N. Fetch it by hand, and pass --set data=FOLDER.
# The network is ResNet-34 from scratch, where EARL has a ViT. The text gives no buffer size, batch size or image size.
# The tuned learning rates are not published, so each method keeps its default.
name: aer_table_3
settings:
  dataset: food101n
  tasks: 5
  backbone: resnet34
  epochs: 20
  buffer_size: 500
cases:
  - {method: joint}
  - {method: puridiver_me}
  - {method: earl}
  - {method: earl, consolidation: fit}
grid:
  seed: [0, 1, 2, 3, 4]
