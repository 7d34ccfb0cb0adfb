"""What runs in a Tune actor or a Train worker: the trials of one job, one after another."""

import gc
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import ray
import torch

from earl_ray.cluster.capacity import Demand
from earl_ray.cluster.capture import captured
from earl_ray.cluster.depot import on_this_node
from earl_ray.cluster.devices import usable_gpu
from earl_ray.cluster.mailbox import Attempt, Claim, Halt, Message
from earl_ray.errors import SweepError, describe
from earl_ray.learn.hardware import Hardware
from earl_ray.learn.process_group import PeerLost, ProcessGroup
from earl_ray.trial.execution import execute
from earl_ray.trial.messages import OutOfMemory, Printed

Post = Callable[[Message], None]


def work_alone(mailbox: Any, job: int, demand: Demand) -> None:
    """Run a job in this Tune actor."""
    work(mailbox, job, demand, ProcessGroup(), usable_gpu, lambda: ray.get(mailbox.claim.remote(job)))


def work(
    mailbox: Any,
    job: int,
    demand: Demand,
    process_group: ProcessGroup,
    find_gpu: Callable[[], torch.device],
    next_claim: Callable[[], Claim | None],
) -> None:
    """Run trials until `next_claim` has no more, and post what comes of each to the mailbox."""

    def post(message: Message) -> None:
        ray.get(mailbox.post.remote(job, message))

    try:
        hardware = Hardware(find_gpu() if demand.gpus else torch.device("cpu"), process_group)
    except SweepError as error:
        post(Halt(str(error)))
        raise
    torch.set_num_threads(max(1, int(demand.cpus)))
    while claim := next_claim():
        _run_trial(claim, hardware, post)
        # What this trial leaves would count against the next, and against its neighbours on the GPU.
        gc.collect()
        torch.cuda.empty_cache()


def _run_trial(claim: Claim, hardware: Hardware, post: Post) -> None:
    trial, process_group = claim.trial, hardware.process_group
    post(attempt := _new_attempt(trial.id, process_group.rank))
    try:
        with captured(attempt.output_file, lambda content: post(Printed(trial.id, attempt.output_name, content))):
            assets = on_this_node(ray.get(claim.assets), claim.depot, claim.driver_node)
            result = execute(trial, assets, hardware, claim.checkpoint, post)
    except (PeerLost, ray.exceptions.RayError):
        # Not this trial's doing. The job is started again and resumes it.
        raise
    except Exception as error:
        out_of_memory = isinstance(error, torch.OutOfMemoryError)
        post(OutOfMemory(trial.id, describe(error)) if out_of_memory else trial.failure(error))
        if process_group.size > 1:
            # The other workers may be waiting for this one in a collective, so all must be replaced.
            raise
    else:
        if process_group.rank == 0:
            post(result)


def _new_attempt(trial_id: str, rank: int) -> Attempt:
    context = ray.get_runtime_context()
    return Attempt(
        trial_id,
        context.current_actor,
        context.get_node_id(),
        output_name=f"{datetime.now(UTC):%Y%m%d-%H%M%S}-worker{rank}",
        output_file=Path(context.get_temp_dir(), context.get_session_name(), f"printed-{uuid.uuid4().hex}"),
    )
