"""What runs in a Tune actor or a Train worker: the trials of one job, one after another."""

import gc
from collections.abc import Callable
from functools import cache
from typing import Any

import ray
import torch

from earl_ray.cluster.capacity import Demand
from earl_ray.cluster.depot import on_this_node
from earl_ray.cluster.mailbox import Claim
from earl_ray.errors import describe
from earl_ray.learn.hardware import Hardware, keep_freed_memory
from earl_ray.learn.team import PeerLost
from earl_ray.trial.execution import execute
from earl_ray.trial.messages import Message, Notice, OutOfMemory

_UNUSABLE_GPU = (
    "Warning: Ray gave a worker a GPU that torch cannot use, so it trains on its CPU. "
    f"Does the node's NVIDIA driver support torch {torch.__version__}?"
)


def work(mailbox: Any, job: int, demand: Demand, hardware: Hardware, next_claim: Callable[[], Claim | None]) -> None:
    torch.set_num_threads(max(1, int(demand.cpus)))
    _set_up_process()

    def post(message: Message) -> None:
        ray.get(mailbox.post.remote(job, message))

    while claim := next_claim():
        if demand.gpus and hardware.device.type == "cpu":
            post(Notice(claim.trial.id, _UNUSABLE_GPU))
        try:
            materials = on_this_node(ray.get(claim.materials), claim.depot, claim.driver_node)
            result = execute(claim.trial, materials, hardware, claim.checkpoint, post)
        except (PeerLost, ray.exceptions.RayError):
            # Not this trial's doing. The job is started again and resumes it.
            raise
        except Exception as error:
            out_of_memory = isinstance(error, torch.OutOfMemoryError)
            post(OutOfMemory(claim.trial.id, describe(error)) if out_of_memory else claim.trial.failure(error))
            if hardware.team.size > 1:
                # The others may be waiting for this worker in a collective, so the team must be replaced.
                raise
        else:
            if hardware.team.rank == 0:
                post(result)
        # What this trial leaves would count against the next, and against its neighbours on the GPU.
        gc.collect()
        torch.cuda.empty_cache()


@cache
def _set_up_process() -> None:
    keep_freed_memory()
    # Collections then skip the objects of torch and Ray, which would take a tenth of a second each time.
    gc.freeze()


def work_alone(mailbox: Any, job: int, demand: Demand) -> None:
    hardware = Hardware() if demand.gpus else Hardware(torch.device("cpu"))
    work(mailbox, job, demand, hardware, lambda: ray.get(mailbox.claim.remote(job)))
