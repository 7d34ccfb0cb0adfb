# EARL, Table 6: three evictions, with vanilla and with amnesic replay.
# Every row keeps alpha admission. The paper does not say whether the two rivals have it.
name: earl_table_6
settings:
  dataset: cifar100
  tasks: 10
  backbone: resnet18
  epochs: 50
  batch_size: 32
  noise: human
  method: earl
grid:
  buffer_size: [500, 2000]
  eviction: [puridiver, herding, bifold]
  amnesia: [false, true]
  seed: [0, 1, 2]
