"""Running a job on a team of Ray Train workers. Its trials share one start-up."""

import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import train
from ray.train.backend import Backend, BackendConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from earl_ray.cluster.capacity import Demand


def work_as_team(mailbox: Any, job: int, demand: Demand, scratch: str) -> None:
    os.environ["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = "0.5"
    DataParallelTrainer(
        _member,
        train_loop_config={"mailbox": mailbox, "job": job, "demand": demand},
        backend_config=_TeamConfig(shares_gpus=demand.gpus < 1, scratch=scratch),
        scaling_config=train.ScalingConfig(
            num_workers=demand.workers, use_gpu=demand.gpus > 0, resources_per_worker=demand.bundle
        ),
        run_config=train.RunConfig(name=f"team-{uuid.uuid4().hex}", storage_path=scratch),
    ).fit()


def _member(config: dict[str, Any]) -> None:
    import torch.distributed as dist
    from ray.train.collective import broadcast_from_rank_zero

    from earl_ray.cluster.worker import work
    from earl_ray.learn.hardware import Hardware
    from earl_ray.learn.team import Team

    mailbox, job, team = config["mailbox"], config["job"], Team(dist.get_rank(), dist.get_world_size())

    def next_claim() -> Any:
        return broadcast_from_rank_zero(ray.get(mailbox.claim.remote(job)) if team.rank == 0 else None)

    work(mailbox, job, config["demand"], Hardware(_own_device(), team), next_claim)


def _own_device() -> Any:
    import torch
    from ray.train.torch import get_device

    if not (ray.get_gpu_ids() and torch.cuda.is_available()):
        return torch.device("cpu")
    torch.cuda.set_device(device := get_device())
    return device


@dataclass
class _TeamConfig(BackendConfig):
    shares_gpus: bool
    scratch: str

    @property
    def backend_cls(self) -> type[Backend]:
        return _TeamBackend


class _TeamBackend(Backend):
    """Train's own torch backend meets at a port that is open on every interface. On one node a file will do."""

    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        nodes = set(worker_group.execute(lambda: ray.get_runtime_context().get_node_id()))
        if len(nodes) == 1:
            meeting_point = worker_group.execute_single(0, _meeting_file, backend_config.scratch)
        else:
            meeting_point = worker_group.execute_single(0, _meeting_port)
        size = len(worker_group)
        join = (meeting_point, size, backend_config.shares_gpus)
        ray.get([worker_group.execute_single_async(rank, _join_team, rank, *join) for rank in range(size)])

    def on_shutdown(self, worker_group: Any, backend_config: Any) -> None:
        """The group ends with the workers' processes."""


def _meeting_file(scratch: str) -> str:
    Path(scratch).mkdir(mode=0o700, parents=True, exist_ok=True)
    return f"file://{scratch}/meeting-{uuid.uuid4().hex}"


def _meeting_port() -> str:
    from ray._common.network_utils import build_address
    from ray.train._internal.utils import get_address_and_port

    return f"tcp://{build_address(*get_address_and_port())}"


def _join_team(rank: int, meeting_point: str, size: int, shares_gpus: bool) -> None:
    import torch.distributed as dist

    # NCCL refuses two workers on one GPU.
    backend = "nccl" if _own_device().type == "cuda" and not shares_gpus else "gloo"
    dist.init_process_group(backend, meeting_point, rank=rank, world_size=size)
