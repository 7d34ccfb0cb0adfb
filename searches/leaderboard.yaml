# Every method that suits an MLP, tuned with the same budget and no clean labels, on a tenth of split MNIST.
# docs/results.md has the figures.
#
#   ray job submit -- python -m earl_ray.sweep searches/leaderboard.yaml
#   earl-ray report results/leaderboard
settings:
  dataset: mnist
  train_per_class: 600
  epochs: 4
  batch_size: 32
  buffer_size: 200

grid:
  noise_rate: [0, 0.4, 0.6]
  seed: [0, 1, 2]

cases:
  # Each base, without EARL's parts and with them.
  - {method: er_ace}
  - {method: earl}
  - {method: derpp}
  - {method: earl_derpp}
  - {method: er}
  - {method: er, amnesia: true, admission: alpha, eviction: bifold}
  - {method: der}
  - {method: der, amnesia: true, admission: alpha, eviction: bifold}
  - {method: icarl}
  - {method: icarl, amnesia: true, admission: alpha, eviction: bifold}
  - {method: bic}
  - {method: bic, amnesia: true, admission: alpha, eviction: bifold}
  - {method: gem}
  - {method: gem, amnesia: true, admission: alpha, eviction: bifold}
  - {method: agem}
  - {method: agem, amnesia: true, admission: alpha, eviction: bifold}

  # These fill their buffers in ways of their own.
  - {method: earl_plus}
  - {method: gdumb}
  - {method: co2l}
  - {method: puridiver}
  - {method: puridiver_me}
  - {method: idividemix}
  - {method: cltr}
  # These two were made for a single pass, in which they train for longer than the others do in four.
  - {method: cnll, epochs: 1}
  - {method: spr, epochs: 1, spr_expert_epochs: 12, spr_base_epochs: 9}

  # No buffer. Ridge takes no MLP, so it gets the same pixels. It chooses its own penalty, and has no study.
  - {method: lwf}
  - {method: ewc}
  - {method: si}
  - {method: ncm}
  - {method: slda}
  - {method: ridge, backbone: linear}

  # The bounds.
  - {method: finetune}
  - {method: joint}

tune:
  trials: 8
  # A study leaves out the settings that its method lacks.
  space:
    lr: {low: 0.005, high: 0.5, log: true}
    alpha: {low: 0.1, high: 0.9}
    der_alpha: {low: 0.03, high: 3, log: true}
    derpp_alpha: {low: 0.03, high: 3, log: true}
    gem_gamma: {low: 0, high: 1}
    lwf_alpha: {low: 0.1, high: 10, log: true}
    ewc_lambda: {low: 1, high: 1000, log: true}
    si_c: {low: 0.05, high: 50, log: true}
    shrinkage: {low: 1e-4, high: 0.5, log: true}
  # Momentum and Adam need lower rates. Each range is as wide as that of lr above, and holds the method's default.
  space_for:
    gdumb: {lr: {low: 5e-4, high: 0.05, log: true}}
    cltr: {lr: {low: 1e-3, high: 0.1, log: true}}
    co2l: {lr: {low: 3e-3, high: 0.3, log: true}, finetune_lr: {low: 0.01, high: 1, log: true}}
    cnll: {lr: {low: 2e-4, high: 0.02, log: true}, finetune_lr: {low: 1e-3, high: 0.1, log: true}}
    spr: {lr: {low: 3e-5, high: 3e-3, log: true}, finetune_lr: {low: 2e-4, high: 0.02, log: true}}
    puridiver: {consolidation_lr: {low: 5e-4, high: 0.05, log: true}}
    puridiver_me: {consolidation_lr: {low: 5e-4, high: 0.05, log: true}}
