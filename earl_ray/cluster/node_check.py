"""What `earl-ray check` runs on a node, in a worker process that ends afterwards."""

import platform
import socket
import subprocess
import time
from collections.abc import Iterator
from typing import Any

import ray
import torch
import torch.distributed as dist

from earl_ray.cluster import devices
from earl_ray.cluster.capacity import Demand
from earl_ray.cluster.findings import Finding
from earl_ray.cluster.messages import Claim
from earl_ray.cluster.train import own_gpu
from earl_ray.cluster.worker import assets_of, room_for_trials
from earl_ray.gpu_probe.measure import probe
from earl_ray.gpu_probe.profile import MOST_PER_GPU, GpuProfile
from earl_ray.gpu_probe.short_trial import ShortTrial
from earl_ray.learn.hardware import Hardware
from earl_ray.learn.process_group import ProcessGroup
from earl_ray.version import __version__

# About the gradient of a ResNet-18.
_EXCHANGED_FLOATS = 11_000_000
# nvidia-smi can hang on a GPU that has failed.
_NVIDIA_SMI_SECONDS = 30


def check_this_node(claim: Claim, demand: Demand, drivers_version: str) -> Iterator[Finding]:
    """Check the software, the GPU, the data and a few steps of the claim's trial. The first failure ends it."""
    host, settings = socket.gethostname(), claim.trial.settings
    software = (
        f"earl_ray {__version__}, Python {platform.python_version()}, torch {torch.__version__}, Ray {ray.__version__}"
    )
    if __version__ != drivers_version:
        yield Finding("software", host, "FAILED", f"{software}. The driver has earl_ray {drivers_version}.")
        return
    yield Finding("software", host, "ok", software)
    check = "GPU"
    try:
        hardware = Hardware(devices.usable_gpu() if demand.gpus else torch.device("cpu"))
        if demand.gpus:
            yield Finding(check, host, "ok", _about_gpu(hardware))
        check = "data"
        assets = assets_of(claim)
        yield Finding(check, host, "ok", f"{len(assets.dataset.train.labels):,} training samples have arrived")
        if demand.gpus:
            room = room_for_trials(max(1, demand.cpus), MOST_PER_GPU) if demand.gpus == 1 else None
            yield from _probe_findings(probe(claim.trial, assets, hardware, room), host)
        check = "training"
        ShortTrial(claim.trial, assets, hardware.device).train(cuda_graphs=False)
        trained = f"{settings.method} with {settings.backbone}, on {hardware.name} in {hardware.precision(settings)}"
        yield Finding(check, host, "ok", f"the first steps of {trained}")
    except Exception as error:
        yield Finding.of_error(check, host, error)


def check_exchange(demand: Demand) -> Finding:
    """The loop of each Train worker. It sums a tensor over the workers, as a training step does."""
    group = ProcessGroup(dist.get_rank(), dist.get_world_size())
    device = own_gpu() if demand.gpus else torch.device("cpu")
    # The first exchange also sets up the connections.
    for _ in range(2):
        began = time.perf_counter()
        total = group.all_reduce(torch.full([_EXCHANGED_FLOATS], group.rank + 1.0, device=device))
        is_right = bool((total == sum(range(1, group.size + 1))).all())
    milliseconds = 1000 * (time.perf_counter() - began)
    hosts: list[Any] = [None] * group.size
    dist.all_gather_object(hosts, socket.gethostname())
    where, backend = " + ".join(dict.fromkeys(hosts)), dist.get_backend()
    if not is_right:
        return Finding("two workers", where, "FAILED", f"{backend} gave a wrong sum")
    details = f"{backend} summed {total.nbytes / 1e6:.0f} MB in {milliseconds:.0f} ms"
    if demand.gpus and backend != "nccl":
        return Finding("two workers", where, "slow", f"{details}. NCCL needs a whole GPU for each worker")
    return Finding("two workers", where, "ok", details)


def _probe_findings(profile: GpuProfile, host: str) -> Iterator[Finding]:
    if profile.cuda_graphs:
        yield Finding("CUDA graphs", host, "ok", profile.about_graphs)
    else:
        yield Finding("CUDA graphs", host, "slow" if profile.is_fault else "skipped", profile.about_graphs)
    if profile.peak_bytes:
        yield Finding("GPU memory", host, "ok", f"a trial takes {profile.peak_bytes / 2**30:.1f} GiB at its peak")
    if profile.about_packing:
        yield Finding("packing", host, "slow" if profile.packing_fault else "ok", profile.about_packing)


def _about_gpu(hardware: Hardware) -> str:
    major, minor = torch.cuda.get_device_capability(hardware.device)
    free, total = (size / 2**30 for size in torch.cuda.mem_get_info(hardware.device))
    memory = f"{free:.1f} of {total:.1f} GiB free"
    return f"{hardware.name}, sm_{major}{minor}, {memory}, driver {_driver_version()}, CUDA {torch.version.cuda}"


def _driver_version() -> str:
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        return subprocess.check_output(query, text=True, timeout=_NVIDIA_SMI_SECONDS).partition("\n")[0]
    except (OSError, subprocess.SubprocessError):
        return "unknown"
