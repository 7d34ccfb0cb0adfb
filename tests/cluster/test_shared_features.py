"""Frozen features are computed once for a cluster, whose nodes share no disk."""

import json
import os
import sys
from collections import Counter

import numpy as np
import pytest

from earl_ray.cluster.shared_rows import Block, RowKeeper
from tests.cluster.conftest import local_cluster
from tests.support.processes import started, wait_for
from tests.support.trials import ROOT, digits, table

# A user's method that notes which node computes which rows. The first node to get a block waits for the second.
SPY = """
import os, pathlib, time
import earl_ray
from earl_ray.cache import vectors

cache, compute = pathlib.Path(os.environ["EARL_RAY_CACHE"]), vectors._Reuse.compute

def noted(self, ids):
    # A single row is computed only to learn the width.
    if len(ids) > 1:
        with cache.with_suffix(".rows").open("a") as file:
            file.writelines(f"{self._count}:{row}\\n" for row in ids)
        deadline = time.monotonic() + 200
        while len(list(cache.parent.glob("*.rows"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.1)
    return compute(self, ids)

if not hasattr(vectors, "is_watched"):
    vectors._Reuse.compute, vectors.is_watched = noted, True
method = earl_ray.recipe("er")
"""
# As Ray's own fake autoscaler adds a node. `ray start` refuses to join a cluster that is on loopback only.
SECOND_NODE = """
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams

ports = dict.fromkeys(("min_worker_port", "max_worker_port", "dashboard_agent_listen_port"), 0)
node = Node(RayParams(gcs_address=sys.argv[1], node_ip_address="127.0.0.1", num_cpus=1, num_gpus=0, **ports))
print("joined")
signal.pause()
"""


@pytest.mark.ray
def test_two_nodes_with_separate_caches_share_the_rows_out_and_both_end_up_with_all(tiny, tmp_path):
    (tmp_path / "spy.py").write_text(SPY)
    settings = {"method": "spy:method", "backbone": tiny("test_vit"), "freeze": True, "epochs": 1, "tasks": 2}
    (tmp_path / "search.yaml").write_text(json.dumps({"settings": settings, "grid": {"seed": [0, 1]}}))
    variables = {"EARL_RAY_CACHE": str(tmp_path / "head"), "PYTHONPATH": str(ROOT)}
    with local_cluster("--num-cpus=1", "--num-gpus=0", **variables) as cluster:
        second = {"EARL_RAY_CACHE": str(tmp_path / "second"), "RAY_worker_niceness": "0"}
        join, log = [sys.executable, "-u", "-c", SECOND_NODE, cluster.address], tmp_path / "log"
        with started(join, log, env={**cluster.environment, **second}) as node:
            wait_for(lambda: "joined" in log.read_text() or node.poll() is not None)
            assert node.poll() is None, log.read_text()
            sweep = cluster.run("earl-ray", "sweep", "search.yaml", "--store", "store", cwd=tmp_path, joined=True)
    assert sweep.returncode == 0, sweep.stdout
    assert table(tmp_path / "store").status.tolist() == ["finished"] * 2

    by_node = [path.read_text().split() for path in tmp_path.glob("*.rows")]
    counts = [len(split.labels) for split in (digits().train, digits().test)]
    assert len(by_node) == 2
    assert Counter(by_node[0] + by_node[1]) == {f"{count}:{row}": 1 for count in counts for row in range(count)}
    for values in (tmp_path / "head").rglob("values.npy"):
        copy = tmp_path / "second" / os.path.relpath(values, tmp_path / "head")
        assert np.array_equal(np.load(values), np.load(copy)) and np.load(copy).any(1).all()


def test_a_block_has_one_holder_until_that_gives_it_back_or_ends(tmp_path, monkeypatch):
    monkeypatch.setenv("EARL_RAY_CACHE", str(tmp_path))
    keeper, block, rows = RowKeeper(), Block("entry", 6, 0), np.arange(4)
    assert keeper.width("entry", 6) is None
    assert len(keeper.take(1, block, rows).rows) == 0 and keeper.take(2, block, rows) is None

    keeper.release(1)
    # The ended job's worker may live on, and must not hold the block again.
    assert keeper.take(1, block, rows) is not None
    assert keeper.take(2, block, rows) is not None and keeper.take(3, block, rows) is None

    # A job whose encoder has raised gives nothing back.
    keeper.give_back(2, block, rows, None)
    assert len(keeper.take(3, block, rows[:2]).rows) == 0
    keeper.give_back(3, block, rows[:2], np.full((2, 5), 7, np.float32))
    answer = keeper.take(4, block, rows)
    assert (answer.rows.tolist(), answer.values.tolist(), keeper.width("entry", 6)) == ([0, 1], [[7] * 5] * 2, 5)
    assert keeper.take(5, block, rows) is None
