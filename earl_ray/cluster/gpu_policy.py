"""The driver's side of the GPU probe: which trials are probed, and what share of a GPU the others then get."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from earl_ray.cluster.capacity import Capacity, Demand
from earl_ray.cluster.messages import ProbeOrder
from earl_ray.gpu_probe.profile import LEAST_COST_TO_PROBE, MOST_PER_GPU, GpuProfile, trial_kind
from earl_ray.settings.sections import Resources
from earl_ray.trial.plan import Trial


class GpuPolicy:
    """Remembers what the workers' probes have found. It applies to trials with one worker on a GPU."""

    def __init__(
        self, capacity: Capacity, resources: Resources, planned: Sequence[Trial], count_waiting: Callable[[], int]
    ) -> None:
        """`planned` are the trials to come, as far as known. `count_waiting` says how many could start right now."""
        self._capacity, self._resources = capacity, resources
        self._planned, self._count_waiting = planned, count_waiting
        # By kind of trial, and then by the GPU's name.
        self._profiles: dict[str, dict[str, GpuProfile]] = defaultdict(dict)

    def may_pack(self, demand: Demand) -> bool:
        """Whether the share of a GPU is this policy's to choose. A share in the search file stands."""
        return self._resources.gpus is None and _is_alone_on_gpu(demand)

    def is_packed(self, demand: Demand) -> bool:
        """Whether this is a part of a GPU that the policy chose."""
        return self.may_pack(demand) and demand.gpus < 1

    def demand(self, trial: Trial, demand: Demand, under_way: int) -> Demand:
        """What the trial should reserve, beside so many others that are handed out already."""
        if not self.may_pack(demand):
            return demand
        # Ray may place the trial on any kind of GPU, so the kind that takes the fewest decides.
        measured = [each.trials_per_gpu for each in self._profiles[trial_kind(trial)].values() if each.trials_per_gpu]
        return self._share_among(min(min(measured, default=1), self._needed_per_gpu(under_way)))

    def unpacked(self, demand: Demand) -> Demand:
        """The demand as it was before any packing."""
        return self._share_among(1) if self.may_pack(demand) else demand

    def order(self, trial: Trial, demand: Demand, under_way: int) -> ProbeOrder | None:
        """What the trial's worker should probe. It is None if a probe would not pay."""
        if not _is_alone_on_gpu(demand):
            return None
        kind = trial_kind(trial)
        if max(trial.cost, self._planned_costs.get(kind, 0)) < LEAST_COST_TO_PROBE:
            return None
        has_gpu_to_itself = self.may_pack(demand) and demand.gpus == 1
        return ProbeOrder(kind, dict(self._profiles[kind]), self._needed_per_gpu(under_way) if has_gpu_to_itself else 1)

    def learn(self, trial: Trial, profile: GpuProfile) -> bool:
        """Keep a probe's findings, and return whether they are news. Several workers may have probed at once."""
        profiles = self._profiles[trial_kind(trial)]
        known = profiles.get(profile.gpu)
        is_news = known is None or (known.trials_per_gpu is None and profile.trials_per_gpu is not None)
        if is_news:
            profiles[profile.gpu] = profile
        return is_news

    def note_out_of_memory(self, trial: Trial, demand: Demand) -> None:
        """Give later trials of its kind twice the share that this one had."""
        if self.is_packed(demand):
            most, profiles = round(1 / demand.gpus) // 2, self._profiles[trial_kind(trial)]
            for gpu, profile in profiles.items():
                profiles[gpu] = replace(profile, trials_per_gpu=min(most, profile.trials_per_gpu or most))

    @cached_property
    def _planned_costs(self) -> dict[str, float]:
        costs: dict[str, float] = defaultdict(float)
        for trial in self._planned:
            costs[trial_kind(trial)] += trial.cost
        return costs

    def _needed_per_gpu(self, under_way: int) -> int:
        """Ray fills one GPU before it takes the next, so shares that are too small would leave some GPUs idle."""
        trials = 1 + under_way + self._count_waiting()
        per_gpu = max(1.0, trials / max(1.0, self._capacity.gpus))
        # Powers of two, because a worker takes only trials with its own share.
        return min(MOST_PER_GPU, 2 ** round(math.log2(per_gpu)))

    def _share_among(self, trials: int) -> Demand:
        return Demand(1, self._resources.cpus or 1 / trials, 1 / trials)


def _is_alone_on_gpu(demand: Demand) -> bool:
    return demand.workers == 1 and demand.gpus > 0
