# earl_plus on the Fashion protocol, on seeds that played no part in its making.
settings:
  dataset: fashion_mnist
  noise_rate: 0.4
grid:
  seed: [10, 11, 12, 13, 14]
cases:
  - {method: earl}
  - {method: earl, consolidation: fit}
  - {method: earl_plus}
