"""The papers' measures that cost time, and are taken only with `diagnostics: true`."""

import numpy as np
import torch
import torch.nn.functional as F

from earl_ray.learn.base import Learner

_SAMPLES, _ITERATIONS, _STEP = 64, 8, 1e-2


def lipschitz(learner: Learner, ids: np.ndarray, random: np.random.Generator) -> float | None:
    """How far the logits can move for a small move of the input: the Jacobian's largest singular value, on average."""
    bench, model = learner.bench, learner.predictor
    if not len(ids):
        return None
    inputs = bench.inputs.prepare(bench.inputs.fetch(random.choice(ids, min(_SAMPLES, len(ids)), replace=False)))
    if not inputs.is_floating_point():
        return None

    def logits_of(some: torch.Tensor) -> torch.Tensor:
        # Past the network's own arithmetic: bf16 would round the small step away.
        return model(some)[:, bench.classes]

    with bench.network.evaluating(model), torch.enable_grad():
        logits = logits_of(inputs.requires_grad_())
        outwards = torch.from_numpy(random.standard_normal(logits.shape)).to(logits)
        for _ in range(_ITERATIONS):
            (inwards,) = torch.autograd.grad(logits, inputs, F.normalize(outwards), retain_graph=True)
            with torch.no_grad():
                outwards = logits_of(inputs + _STEP * F.normalize(inwards.flatten(1)).view_as(inputs)) - logits
    return float(inwards.flatten(1).norm(dim=1).mean())
