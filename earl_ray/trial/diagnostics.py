"""The papers' measures that cost time, and are taken only with `diagnostics: true`."""

import numpy as np
import torch
import torch.nn.functional as F

from earl_ray.learn.base import Learner

# The estimate is a mean over so many samples.
_SAMPLES = 64
# Of the power iteration, which by then is within a few percent.
_ITERATIONS = 8
# The length of the finite difference that stands in for the Jacobian's product with a direction.
_STEP = 1e-2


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
        output_direction = torch.from_numpy(random.standard_normal(logits.shape)).to(logits)
        for _ in range(_ITERATIONS):
            (input_direction,) = torch.autograd.grad(logits, inputs, F.normalize(output_direction), retain_graph=True)
            step = _STEP * F.normalize(input_direction.flatten(1)).view_as(inputs)
            with torch.no_grad():
                output_direction = logits_of(inputs + step) - logits
    return float(input_direction.flatten(1).norm(dim=1).mean())
