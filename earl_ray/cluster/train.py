"""Running a job on a group of Ray Train workers. Its trials share one start-up."""

import os
import socket
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import train
from ray.train.backend import Backend, BackendConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from earl_ray.cluster.actors import client_of
from earl_ray.cluster.capacity import Demand
from earl_ray.cluster.startup import prepare_process
from earl_ray.errors import SweepError

_TRAIN_ENVIRONMENT = {
    # Train notices that its workers have ended only when it next checks them, by default after 2 seconds.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    # Train would replace print by a call of its logger.
    "RAY_TRAIN_ENABLE_PRINT_PATCH": "0",
    # That watcher is one more process to start. A trial resumes from its checkpoint, however its node was lost.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    # After this long Train withdraws its placement group and asks again. A new cloud machine needs minutes.
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "900",
}


def work_on_train(mailbox: Any, job: int, demand: Demand, scratch: str) -> None:
    """Start the demand's Train workers, and wait until they have run the job."""
    run_on_train(lambda: _train_loop(mailbox, job, demand), demand, scratch, f"job-{job}")


def run_on_train(loop: Callable[[], None], demand: Demand, scratch: str, name: str = "check") -> None:
    """Run `loop` on each of the demand's workers, in one process group."""
    os.environ.update(_TRAIN_ENVIRONMENT)
    # Unlike TorchTrainer, it leaves torch out of the Tune actor and of Train's controller.
    trainer = DataParallelTrainer(
        loop,
        backend_config=_ProcessGroupConfig(has_whole_gpus=demand.gpus == 1, scratch=scratch),
        scaling_config=train.ScalingConfig(
            num_workers=demand.workers, use_gpu=demand.gpus > 0, resources_per_worker=demand.bundle
        ),
        run_config=train.RunConfig(name=f"{name}-{uuid.uuid4().hex}", storage_path=scratch),
    )
    trainer.fit()


def _train_loop(mailbox: Any, job: int, demand: Demand) -> None:
    import torch.distributed as dist
    from ray.train.collective import broadcast_from_rank_zero

    from earl_ray.cluster.worker import work
    from earl_ray.learn.process_group import ProcessGroup

    process_group = ProcessGroup(dist.get_rank(), dist.get_world_size())
    client = client_of(mailbox, job, demand)

    def next_claim() -> Any:
        return broadcast_from_rank_zero(client.next_claim() if process_group.rank == 0 else None)

    work(client, process_group, own_gpu, next_claim)


def own_gpu() -> Any:
    """This Train worker's GPU, made current. Raises SweepError if torch cannot use it."""
    import torch
    from ray.train.torch import get_device

    from earl_ray.cluster.devices import usable_gpu

    device = usable_gpu(get_device)
    # The current device is a matter of each thread, and Train runs the loop in a new one.
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def _has_usable_gpu() -> bool:
    try:
        return own_gpu().type == "cuda"
    except SweepError:
        # The training loop meets the same error, and reports it.
        return False


@dataclass
class _ProcessGroupConfig(BackendConfig):
    has_whole_gpus: bool
    scratch: str

    @property
    def backend_cls(self) -> type[Backend]:
        return _ProcessGroupBackend


class _ProcessGroupBackend(Backend):
    """Sets up torch's process group. Train's own backend opens a port on every interface, even on one node."""

    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        worker_group.execute(prepare_process)
        # NCCL refuses two workers on one GPU.
        can_use_nccl = backend_config.has_whole_gpus and all(worker_group.execute(_has_usable_gpu))
        nodes = set(worker_group.execute(lambda: ray.get_runtime_context().get_node_id()))
        if len(nodes) == 1:
            rendezvous = worker_group.execute_single(0, _rendezvous_file, backend_config.scratch)
        else:
            rendezvous = f"tcp://{worker_group.execute_single(0, _free_address)}"
        size = len(worker_group)
        common = ("nccl" if can_use_nccl else "gloo", rendezvous, size)
        ray.get([worker_group.execute_single_async(rank, _join_process_group, rank, *common) for rank in range(size)])

    def on_shutdown(self, worker_group: Any, backend_config: Any) -> None:
        """The process group ends with the workers' processes."""


def _rendezvous_file(scratch: str) -> str:
    Path(scratch).mkdir(mode=0o700, parents=True, exist_ok=True)
    return f"file://{scratch}/rendezvous-{uuid.uuid4().hex}"


def _free_address() -> str:
    """HOST:PORT of a free port on this node, as other nodes reach it."""
    host = ray.util.get_node_ip_address()
    is_ipv6 = ":" in host
    with socket.create_server((host, 0), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET) as server:
        port = server.getsockname()[1]
    return f"[{host}]:{port}" if is_ipv6 else f"{host}:{port}"


def _join_process_group(rank: int, backend: str, rendezvous: str, size: int) -> None:
    import torch.distributed as dist

    dist.init_process_group(backend, rendezvous, rank=rank, world_size=size)
