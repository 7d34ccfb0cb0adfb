"""Running one trial on two processes of this machine, without Ray. Run as a module, this is one of them."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from earl_ray.learn.process_group import ProcessGroup
from earl_ray.testing.trials import CPU, finish, prepared, state_of

WORKERS = 2
# Workers that make different exchanges wait for each other for ever.
_TIMEOUT_SECONDS = 300


def states_of_workers(given: Mapping[str, Any]) -> list[dict[str, torch.Tensor]]:
    """Each worker's state at the end of the trial."""
    environment = {
        **os.environ,
        # The workers listen on the loopback interface only.
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
    }
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", __name__, json.dumps(given), folder]
        processes = [subprocess.Popen([*command, str(rank)], env=environment) for rank in range(WORKERS)]
        try:
            statuses = [process.wait(_TIMEOUT_SECONDS) for process in processes]
        finally:
            for process in processes:
                process.kill()
        if any(statuses):
            raise AssertionError("The method failed on two workers. Their errors are printed above.")
        return [torch.load(Path(folder, f"{rank}.pt"), weights_only=True) for rank in range(WORKERS)]


def _work(given: Mapping[str, Any], folder: Path, rank: int) -> None:
    dist.init_process_group("gloo", (folder / "rendezvous").as_uri(), rank=rank, world_size=WORKERS)
    with prepared(given) as trial:
        training = trial.start(replace(CPU, process_group=ProcessGroup(rank, WORKERS)))
        finish(training)
        torch.save(state_of(training), folder / f"{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    _work(json.loads(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
