"""Real Ray clusters on loopback, each ended by the ids of its own processes."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from earl_ray.datasets import assets
from earl_ray.samples.dataset import Dataset, Split, fingerprint
from tests.support.processes import free_port, started, wait_for
from tests.support.trials import ROOT, digits


@dataclass
class Cluster:
    head: subprocess.Popen
    home: Path
    checkout: Path
    address: str
    environment: dict

    def run(self, *command, cwd=None, joined=False):
        environment = {**self.environment, **({"RAY_ADDRESS": self.address} if joined else {})}
        return subprocess.run(
            [str(word) for word in command],
            cwd=cwd or self.checkout,
            env=environment,
            text=True,
            timeout=400,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )


@contextmanager
def local_cluster(*options, port=None, **variables):
    """clusters/local.sh, in a copy of the checkout's searches and with a home of its own."""
    # Not under pytest's folder: a socket's path must be short.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        home, checkout, port, dashboard = Path(folder), Path(folder, "checkout"), port or free_port(), free_port()
        for name in ("clusters", "searches"):
            shutil.copytree(ROOT / name, checkout / name)
        for name in (".gitignore", ".rayignore"):
            shutil.copy(ROOT / name, checkout)
        environment = {
            **os.environ,
            "HOME": folder,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "RAY_TMPDIR": folder,
            "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}",
            "RAY_AUTH_MODE": "token",
            # On a busy machine, the dashboard needs longer to start than Ray allows it by default.
            "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "150",
            "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "150",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "no_proxy": "127.0.0.1",
            **variables,
        }
        ports = [
            f"--port={port}",
            f"--dashboard-port={dashboard}",
            f"--dashboard-agent-listen-port={free_port()}",
            f"--ray-client-server-port={free_port()}",
        ]
        log = home / "head.log"
        with started(
            [checkout / "clusters" / "local.sh", *ports, "--min-worker-port=0", "--max-worker-port=0", *options],
            log,
            env={**environment, "PYTHONUNBUFFERED": "1"},
        ) as head:
            wait_for(lambda: "Ray runtime started" in log.read_text() or head.poll() is not None)
            assert head.poll() is None, log.read_text()
            yield Cluster(head, home, checkout, f"127.0.0.1:{port}", environment)


@pytest.fixture(scope="module")
def cluster():
    with local_cluster("--num-cpus=2", "--num-gpus=0") as running:
        yield running


@pytest.fixture
def shuffled(monkeypatch):
    """The digits with their test labels in a random order. Trials load these in place of the real ones."""
    data = digits()
    test = Split(data.test.inputs, np.random.default_rng(0).permutation(data.test.labels))
    shuffled = Dataset(data.facts, data.train, test, fingerprint(data.train, test))
    monkeypatch.setattr(assets, "load_dataset", lambda *source: shuffled)
    return shuffled
