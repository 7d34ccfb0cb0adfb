# Every method that trains from scratch, on a tenth of Fashion-MNIST, without noise and with it.
settings:
  dataset: fashion_mnist
  train_per_class: 600
  buffer_size: 500
grid:
  noise_rate: [0, 0.4]
  seed: [0, 1, 2]
cases:
  - {method: joint}
  - {method: finetune}
  - {method: er}
  - {method: er_ace}
  - {method: derpp}
  - {method: earl}
  - {method: earl_derpp}
  - {method: earl, consolidation: fit}
  - {method: earl, consolidation: mixmatch}
  - {method: er, consolidation: coteaching}
  - {method: er, consolidation: dividemix}
  - {method: earl_plus}
  - {method: slda}
  - {method: gdumb}
  - {method: puridiver}
  - {method: puridiver_me}
  - {method: idividemix}
  - {method: cltr}
  - {method: co2l}
  # These two were made for a single pass, in which they already train more than the others do in ten.
  - {method: cnll, epochs: 1}
  - {method: spr, epochs: 1}
