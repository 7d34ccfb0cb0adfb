"""A simulated GPU: it computes on the CPU, and has CUDA's contract for graphs.

A capture records operations with their tensors and their Python numbers, has no effect, and fails if it reads a value.
A replay runs the recorded operations alone, on the same tensors.
"""

import gc
import os
import signal
import time
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from earl_ray.cluster import devices
from earl_ray.learn.hardware import Hardware

GIB = 2**30
_WAITS = ("aten._local_scalar_dense", "aten.nonzero", "aten.masked_select", "aten.equal")
# The last makes a tensor of the host's values.
_NOT_CAPTURABLE = (*_WAITS, "aten.lift_fresh")


@dataclass
class SimulatedGpu:
    # One of "refuses", "crashes" and "is_wrong", for what it does with graphs.
    fault: str | None = None
    gib: int = 16
    # What each wait for the GPU takes. Other processes can use it meanwhile.
    idle_seconds: float = 0.0
    replays: int = 0

    def install(self, patch=setattr):
        """`patch` is pytest's `monkeypatch.setattr` where it must be undone."""
        no_waits = NoWaits()
        functions = {
            "CUDAGraph": type("CUDAGraph", (Graph,), {"_gpu": self}),
            "graph": lambda graph, stream: graph.capturing(),
            "Stream": Stream,
            "current_stream": Stream,
            "stream": nullcontext,
            "synchronize": lambda device: time.sleep(self.idle_seconds),
            "get_device_name": lambda device: "Simulated GPU",
            "get_device_capability": lambda device: (9, 0),
            "reset_peak_memory_stats": lambda device: None,
            # A trial takes 1 GiB for its context and, at its peak, 2 more.
            "mem_get_info": lambda device: ((self.gib - 2) * GIB, self.gib * GIB),
            "memory_reserved": lambda device: GIB,
            "max_memory_reserved": lambda device: 2 * GIB,
            "set_sync_debug_mode": lambda mode: (
                no_waits.__enter__() if mode == "error" else no_waits.__exit__(*[None] * 3)
            ),
        }
        for name, function in functions.items():
            patch(torch.cuda, name, function)
        # There is no memory to give back, and each collection takes a third of a second.
        patch(gc, "collect", lambda: 0)
        patch(Hardware, "is_gpu", True)
        patch(devices, "usable_gpu", lambda find=None: torch.device("cpu"))
        return self


@dataclass
class Stream:
    device: object = None

    def wait_stream(self, other):
        pass


class NoWaits(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if str(function).startswith(_WAITS):
            raise RuntimeError("called a synchronizing CUDA operation")
        return function(*args, **(kwargs or {}))


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self._operations, self._originals = [], {}

    @contextmanager
    def capturing(self):
        if self._gpu.fault == "crashes":
            os.kill(os.getpid(), signal.SIGSEGV)
        try:
            with torch.random.fork_rng([]), self:
                yield
        finally:
            for storage, original in self._originals.values():
                storage.copy_(original)
            self._originals.clear()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if self._gpu.fault == "refuses" or str(function).startswith(_NOT_CAPTURABLE):
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        for storage in (tensor.untyped_storage() for tensor in _tensors((args, kwargs))):
            if storage.data_ptr() not in self._originals:
                self._originals[storage.data_ptr()] = storage, storage.clone()
        result = function(*args, **(kwargs or {}))
        if not function.is_view:
            self._operations.append((function, *_detached((args, kwargs or {}, result))))
        return result

    def replay(self):
        self._gpu.replays += 1
        # A wrong replay leaves out the last operation that changes a tensor in place.
        changing = [operation for operation in self._operations if operation[0]._schema.is_mutable]
        for operation in self._operations:
            function, args, kwargs, result = operation
            if self._gpu.fault == "is_wrong" and changing and operation is changing[-1]:
                continue
            for recorded, value in zip(_tensors(result), _tensors(function(*args, **kwargs)), strict=True):
                recorded.copy_(value)


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _detached(tree):
    return tree_map_only(torch.Tensor, torch.Tensor.detach, tree)


def environment_with(gpu, folder, without=()):
    """Variables under which each process that could train has this GPU, and lacks the packages in `without`."""
    (folder / "sitecustomize.py").write_text(
        f"""
import importlib.abc, sys

class Finder(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name in ("earl_ray.cluster.worker", "earl_ray.gpu_probe.short_trial"):
            sys.meta_path.remove(self)
            from tests.support.gpu import SimulatedGpu
            {gpu!r}.install()

sys.meta_path.insert(0, Finder())
sys.modules.update(dict.fromkeys({without!r}))
"""
    )
    return {"PYTHONPATH": os.pathsep.join([str(folder), str(Path(__file__).parents[2])])}
