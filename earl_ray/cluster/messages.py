"""What passes between the driver and the workers, beside a trial's own messages. Imports neither Ray nor torch.

A job is one Tune trial: a worker, or a group of Train workers, that runs trials one after another until it must leave.
"""

from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from earl_ray.cluster.capacity import Demand
from earl_ray.cluster.sharing import Standing
from earl_ray.gpu_probe.profile import GpuProfile
from earl_ray.store.schema import TrialResult
from earl_ray.trial.messages import Checkpoint, Encoding, Notice, OutOfMemory, Printed, Progress
from earl_ray.trial.plan import Trial


class ProbeOrder(NamedTuple):
    """Tells a worker to probe its GPU before a trial, unless that kind of GPU has a profile for this kind of trial."""

    kind: str
    # By the GPU's name.
    profiles: dict[str, GpuProfile]
    # Up to this many trials are timed side by side.
    most_per_gpu: int


class Claim(NamedTuple):
    """A trial, with all that a worker needs to run it. Any job that has reserved the `demand` may take it."""

    trial: Trial
    demand: Demand
    label: str = ""
    # Its bytes as the driver offers it, and a reference to those in Ray's object store as a worker gets it.
    checkpoint: Any = None
    probe_order: ProbeOrder | None = None
    # It has failed with CUDA graphs or beside other trials, so it now runs without either.
    is_fallback: bool = False
    # Where its data is. These are filled in on the way to the mailbox.
    assets: Any = None
    data_server: Any = None
    driver_node: str = ""


class Presence(Enum):
    """A job has asked for its first trial, or has been told to leave."""

    JOINED = "joined"
    LEFT = "left"


class Taken(NamedTuple):
    """The job has taken this trial from the mailbox."""

    trial_id: str


class Probed(NamedTuple):
    """What a worker's probe has found."""

    trial_id: str
    profile: GpuProfile
    # The worker leaves the trial undone, so that it can be started again with a smaller share of the GPU.
    returns_trial: bool


class Attempt(NamedTuple):
    """A worker has begun a trial. With this the driver can end the worker, and fetch what it printed last."""

    trial_id: str
    # The handle, pickled. Reading one imports Tune or Train, which would hold the mailbox up for a second.
    actor: bytes
    node_id: str
    output_name: str
    output_file: Path
    cuda_graphs: bool = False
    # The placement group of a Train worker, which holds its resources even after its job has died.
    train_group: Any = None


class HeldUp(NamedTuple):
    """The worker has to wait for room in the mailbox, which must not count against the trial's time limit."""

    trial_id: str
    seconds: float


class Halt(NamedTuple):
    """A worker's node cannot train as asked, so the sweep must stop."""

    reason: str


class PickledResult(NamedTuple):
    """A `TrialResult` on its way. Ray would import pandas into the mailbox for its tables, and pack them slowly."""

    trial_id: str
    content: bytes


class JobEnded(NamedTuple):
    """A job's last message, which comes from Tune. The `cause` is empty unless the job ended with an error."""

    cause: str


# The messages that wait for the store, and may be large.
Bulky = Checkpoint | Printed | PickledResult
_FromTrial = Probed | Attempt | Progress | Encoding | Notice | Checkpoint | Printed | OutOfMemory
# What a worker sends.
WorkerMessage = _FromTrial | TrialResult | Halt
# What the driver gets.
Message = _FromTrial | PickledResult | Halt | HeldUp | Presence | Taken | JobEnded


@dataclass
class Orders:
    """What the driver wants done after one of its steps."""

    # Trials to put into the mailbox. They are taken in this order, and the retries before all others.
    offers: list[Claim] = field(default_factory=list)
    retries: list[Claim] = field(default_factory=list)
    # How many jobs of each demand may stay. A further one leaves when it next asks for a trial.
    quotas: dict[Demand, int] = field(default_factory=dict)
    # The weight of the messages that the driver has collected, and the store has not yet taken.
    unstored: int = 0
    # What to tell the other sweeps on the cluster. It is None once this one wants no more workers.
    standing: Standing | None = None
    # The jobs to start, and those to cancel unless they have joined meanwhile, by their numbers.
    start: dict[int, Demand] = field(default_factory=dict)
    cancel: list[int] = field(default_factory=list)
    # Workers that have passed the time limit, and workers that have died and left their last output on their nodes.
    kill: list[Attempt] = field(default_factory=list)
    clear_up: list[Attempt] = field(default_factory=list)
