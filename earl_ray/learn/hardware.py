"""Where a trial runs, and in which arithmetic."""

import ctypes
import logging
import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cache

import torch

from earl_ray.learn.process_group import ProcessGroup
from earl_ray.settings.trial import Settings

# 1 turns CUDA graphs on without the probe's comparison, and 0 turns them off.
GRAPHS_VARIABLE = "EARL_RAY_CUDA_GRAPHS"
# The numbers of two options in glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_LARGER_THAN_ANY_ACTIVATION = 2**30
_LOG = logging.getLogger("earl_ray")


@cache
def best_device() -> torch.device:
    """The current GPU if torch can compute on it, and else the CPU. This starts CUDA, which a fork cannot inherit."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    try:
        # A GPU that is full, or that torch has no kernels for, counts as available and fails only here.
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        _LOG.warning(f"Using the CPU, because torch cannot use the GPU: {cause}. `earl-ray check` gives the cure.")
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Give torch this many threads, and afterwards as many as it had. None changes nothing."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def training_threads(settings: Settings) -> AbstractContextManager[None]:
    """Use one thread for a small dense network. More slow it down, and many times over when the machine is busy."""
    return using_threads(1 if settings.is_dense and settings.takes_gradient_steps else None)


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's activations to the kernel, only to fault them in again in the next."""
    if platform.libc_ver()[0] == "glibc":
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, _LARGER_THAN_ANY_ACTIVATION)


@dataclass(frozen=True)
class Hardware:
    """One worker's device, and the other workers of its trial."""

    device: torch.device = field(default_factory=lambda: best_device())
    process_group: ProcessGroup = field(default_factory=ProcessGroup)
    # Sweeps and single runs set this from the probe's findings.
    cuda_graphs: bool = field(default_factory=lambda: os.environ.get(GRAPHS_VARIABLE) == "1")
    # The part of its GPU that the worker has reserved.
    gpu_share: float = 1.0

    @property
    def is_gpu(self) -> bool:
        """Whether the device is a GPU."""
        return self.device.type == "cuda"

    @property
    def uses_graphs(self) -> bool:
        """Whether recurring steps are replayed as CUDA graphs. A graph cannot hold the exchanges between workers."""
        return self.cuda_graphs and self.is_gpu and self.process_group.size == 1

    @property
    def name(self) -> str:
        """The device, as a trial's row names it."""
        return torch.cuda.get_device_name(self.device) if self.is_gpu else self.device.type

    def precision(self, settings: Settings) -> str:
        """`fp32` or `bf16`: what the setting means on this device, for the network that trains."""
        # In a small dense network the casts cost more than bf16 saves.
        return "fp32" if settings.precision == "auto" and settings.is_dense else self.backbone_precision(settings)

    def backbone_precision(self, settings: Settings) -> str:
        """The same for a deep network, such as a frozen encoder."""
        if settings.precision != "auto":
            return settings.precision
        return "bf16" if self._has_native_bf16() else "fp32"

    def _has_native_bf16(self) -> bool:
        if self.device.type == "cuda":
            return torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.cpu._is_avx512_bf16_supported()
