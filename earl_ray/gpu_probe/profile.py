"""What the probe finds, and which trials its findings hold for. Imports neither Ray nor torch."""

from dataclasses import dataclass

from earl_ray.settings.identity import digest
from earl_ray.settings.trial import PATH_SETTINGS
from earl_ray.trial.plan import Trial

# More trials than this on one GPU gain little, and each needs a process of its own in the probe.
MOST_PER_GPU = 8
# A probe takes some seconds. Work that a single CPU core does in two minutes cannot win those back.
LEAST_COST_TO_PROBE = 120
# Of the common numeric settings, these set the shape of a step's inputs.
_SHAPE_SETTINGS = ("batch_size", "image_size", "max_tokens", "workers")
# These are not numbers, and still leave the step as it is.
_OUTSIDE_THE_STEP = (*PATH_SETTINGS, "noise", "noise_column", "class_order", "save_model")


@dataclass(frozen=True)
class GpuProfile:
    """How one kind of trial runs best on one kind of GPU."""

    gpu: str
    cuda_graphs: bool
    # Why steps are eager, if they are.
    reason: str | None = None
    # Whether that reason is a fault, as opposed to a trial that graphs do not apply to.
    is_fault: bool = False
    # What one trial's process takes of the GPU's memory at its peak.
    peak_bytes: int | None = None
    # None if the probe did not have the GPU to itself.
    trials_per_gpu: int | None = None
    # The throughput of so many trials side by side, as a multiple of one trial's.
    packing_gain: float = 1.0
    # Why no more trials were tried side by side, if that was due to a fault.
    packing_fault: str | None = None

    @property
    def about_graphs(self) -> str:
        """The verdict on CUDA graphs, for a person."""
        if self.reason:
            return f"steps are eager, because {self.reason}"
        return "steps run as CUDA graphs"

    @property
    def about_packing(self) -> str | None:
        """The verdict on trials side by side, if they were measured."""
        if self.trials_per_gpu is None:
            return None
        verdict = "trials run one at a time"
        if self.trials_per_gpu > 1:
            verdict = f"up to {self.trials_per_gpu} trials share a GPU, at {self.packing_gain:.1f} times the throughput"
        return f"{verdict}, and more could not be tried because {self.packing_fault}" if self.packing_fault else verdict

    def summary(self, trial: Trial) -> str:
        """One line for a sweep's log."""
        verdicts = "; ".join(filter(None, [self.about_graphs, self.about_packing]))
        return f"On the {self.gpu}, for {trial.settings.method} with {trial.settings.backbone}: {verdicts}."


def trial_kind(trial: Trial) -> str:
    """Equal for trials whose steps run the same operations on inputs of one shape, whatever their seed or rates."""
    choices = {
        name: value
        for name, value in trial.settings.flat().items()
        if name in _SHAPE_SETTINGS or (isinstance(value, str | bool) and name not in _OUTSIDE_THE_STEP)
    }
    # A whole number of a method's or a backbone's own may set a size, as `prompt_length` does.
    choices |= {name: value for name, value in trial.settings.own.items() if isinstance(value, int)}
    return digest([choices, trial.fingerprints.data_fingerprint])
