"""Finding out whether torch can compute on the GPU that Ray reserved for a worker, and if not, why."""

import os
import socket
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch

from earl_ray.errors import SweepError

# The oldest NVIDIA driver on Linux for each major version of CUDA.
_OLDEST_DRIVER = {12: 525, 13: 580}
# Where Google Kubernetes Engine mounts the driver's libraries. The linker does not look there by itself.
_GKE_LIBRARIES = Path("/usr/local/nvidia/lib64")


@cache
def usable_gpu(find: Callable[[], torch.device] = lambda: torch.device("cuda", 0)) -> torch.device:
    """The GPU that `find` gives, made current. Raises SweepError, with cause and cure, if torch cannot use it.

    A process checks only once, so that a CUDA error left behind by a trial is not blamed on the node.
    """
    if not torch.backends.cuda.is_built():
        raise _unusable(f"torch {torch.__version__} was built without CUDA", "Install a CUDA build of torch")
    try:
        torch.cuda.init()
    except RuntimeError as error:
        raise _unusable(_first_line(error), _cure_for_driver()) from None
    device = find()
    try:
        torch.cuda.set_device(device)
        # A GPU that torch has no kernels for counts as available, and fails only here.
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        # A GPU that is full works. Its trials fail, or get a larger share of it.
        if "out of memory" not in str(error):
            raise _unusable(_first_line(error), _cure_for_gpu(device, error)) from None
    return device


def _cure_for_driver() -> str:
    if _GKE_LIBRARIES.is_dir() and str(_GKE_LIBRARIES) not in os.environ.get("LD_LIBRARY_PATH", ""):
        return f"Put {_GKE_LIBRARIES} on the node's LD_LIBRARY_PATH"
    oldest = _OLDEST_DRIVER.get(int((torch.version.cuda or "0").partition(".")[0]))
    driver = f"NVIDIA driver {oldest} or later" if oldest else "a driver that supports it"
    return (
        f"torch {torch.__version__} is built for CUDA {torch.version.cuda}. "
        f"Install {driver}, or a build of torch for the CUDA version that nvidia-smi shows"
    )


def _cure_for_gpu(device: torch.device, error: RuntimeError) -> str:
    if "no kernel image" not in str(error):
        return "See in nvidia-smi whether the GPU is healthy and free"
    major, minor = torch.cuda.get_device_capability(device)
    return (
        f"The {torch.cuda.get_device_name(device)} is sm_{major}{minor}, and torch {torch.__version__} is built for "
        f"{', '.join(torch.cuda.get_arch_list())}. Use such a GPU, or install a build of torch for this one"
    )


def _unusable(cause: str, cure: str) -> SweepError:
    return SweepError(
        f"Stopped, because torch cannot use the GPU of {socket.gethostname()}: {cause.rstrip('.')}. {cure}. "
        "To train on CPUs instead, put resources: {gpus: 0} in the search file."
    )


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
