# The six NLI tasks with a small encoder: frozen, and trained on as little as one core manages in minutes.
settings:
  dataset: glue_nli
  backbone: hf:sentence-transformers/all-MiniLM-L6-v2
  noise_rate: 0.4
  max_tokens: 64
grid:
  method: [er_ace, earl]
cases:
  - {freeze: true, seed: 0}
  - {freeze: true, seed: 1}
  - {freeze: true, seed: 2}
  - {freeze: false, train_per_class: 100, epochs: 2, buffer_size: 200, lr: 1e-4}
