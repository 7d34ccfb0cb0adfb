"""EWC on top of EARL, as an `extra_loss` with state: method: own_ewc:earl_ewc."""

import torch
import torch.nn.functional as F

import earl_ray


class Ewc:
    """Penalises moving the weights that the earlier tasks' labels depend on."""

    def __init__(self, bench, *, strength: float = 1.0):
        self.bench, self.strength = bench, strength
        self.fisher = [torch.zeros_like(each) for each in bench.model.parameters()]

    def __call__(self, step):
        if step.previous_model is None:
            return 0
        weights = zip(self.fisher, step.model.parameters(), step.previous_model.parameters(), strict=True)
        return self.strength * sum((fisher * (now - then) ** 2).sum() for fisher, now, then in weights)

    def end_task(self, task, random):
        bench, weights = self.bench, list(self.bench.model.parameters())
        for ids in bench.batches(task.sample_ids, 1, random):
            loss = F.cross_entropy(bench.logits(bench.model, bench.view(ids, random)), bench.targets(ids))
            for fisher, gradient in zip(self.fisher, torch.autograd.grad(loss, weights), strict=True):
                fisher += gradient**2 / len(task.sample_ids)

    def tensors(self):
        return {"fisher": self.fisher}


earl_ewc = earl_ray.recipe("earl", extra_loss=Ewc)
