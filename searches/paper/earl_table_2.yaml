# EARL, Table 2: four sources of noise, with a buffer of 2,000.
# The competitors' tuned learning rates are not published, so each keeps its default.
name: earl_table_2
settings:
  backbone: resnet18
  epochs: 50
  batch_size: 32
  buffer_size: 2000
cases:
  - {dataset: cifar100, tasks: 10, noise: symmetric, noise_rate: 0.4}
  - {dataset: cifar100, tasks: 10, noise: human}
  - {dataset: cifar100, tasks: 10, noise: clip}
  # Fetch it by hand and add data: FOLDER to this case, or remove the case.
  - {dataset: animal10n, tasks: 5}
grid:
  method: [joint, finetune, idividemix, puridiver, cltr, co2l, derpp, earl_derpp, er_ace, earl]
  seed: [0, 1, 2]
