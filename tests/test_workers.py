"""Several workers against one, in doubles, where rounding cannot hide a mistake."""

import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist

from earl_ray.backbones import build_classifier
from earl_ray.learn import gradients, shared_memory
from earl_ray.learn.hardware import Hardware
from earl_ray.learn.inputs import Images, Inputs
from earl_ray.learn.network import Network
from earl_ray.learn.process_group import ProcessGroup
from earl_ray.settings.registry import RECIPES
from earl_ray.testing.trials import finish, prepared, state_of
from tests.support.trials import ROOT

# Three workers split a batch of 8 unevenly, and a ragged batch of 1 or 2 leaves some with nothing.
COMMON = {
    "tasks": 2,
    "epochs": 2,
    "batch_size": 8,
    "train_per_class": 5,
    "noise_rate": 0.2,
    "buffer_size": 9,
    "lr": 0.01,
    "precision": "fp32",
    "consolidation_epochs": 2,
    "consolidation_lr": 0.01,
}
VIT = {"backbone": "the tiny ViT", "prompt_pool": 5, "slca_samples": 4, "train_per_class": 3, "lr": 0.001}
CASES = [
    *(
        {"method": name, **(VIT if recipe.adapts_pretrained else {})}
        for name, recipe in RECIPES.items()
        if recipe.several_workers
    ),
    {"method": "earl_plus", "backbone": "linear"},
    {"method": "ridge", "blur": 0.3, "tasks": 3},
    {"method": "own_parts:robust_earl", "backbone": "own_parts:one_hidden_layer", "width": 8},
    {"method": "own_ewc:earl_ewc", "backbone": "own_parts:one_hidden_layer", "width": 8, "strength": 10.0},
    *({"method": name, "backbone": "own_parts:one_hidden_layer", "width": 8} for name in ("gem", "ewc")),
    {"method": "earl", "backbone": "convnet", "augment": True, "momentum": 0.9},
    {"method": "earl_derpp", "backbone": "convnet", "amnesia": False},
    {"method": "er_ace", "backbone": "mlp", "optimizer": "adam"},
    {"method": "er", "backbone": "convnet", "eviction": "rainbow", "rainbow_views": 2, "consolidation": "dividemix"},
    {"method": "puridiver", "backbone": "mlp", "admission": "gmm"},
    {"method": "er_ace", "blur": 0.4, "noise": "instance", "imbalance": 2, "lr_schedule": "steps", "anytime_every": 9},
]


def gradients_in_bf16(group):
    """Of a convnet on two batches, and last of a parameter that the loss does not use."""
    network = Network(build_classifier("convnet", (16, 16, 3), 4, 0), Hardware(torch.device("cpu"), group), "bf16")
    images = torch.randn(24, 16, 16, 3, generator=torch.Generator().manual_seed(0)).permute(0, 3, 1, 2)
    logits = network.train_on(Inputs(torch.nn.Identity(), network.device), images, None, [16, 8], 1.0)
    loss = torch.nn.functional.cross_entropy(logits, torch.arange(24) % 4)
    return network.gradients(loss, [*network.model.parameters(), torch.ones(3, requires_grad=True)])


def train_all(rank, size, folder, vit):
    os.chdir(ROOT / "searches")
    torch.set_num_threads(1)
    dist.init_process_group("gloo", (folder / f"meeting-{size}").as_uri(), rank=rank, world_size=size)
    # Even these small networks then need several buckets, and a bucket several slots.
    gradients._BUCKET_VALUES, shared_memory._SLOT_BYTES = 5000, 2**16
    groups = [ProcessGroup(rank, size, may_share_memory=each) for each in (True, False)]
    in_bf16 = [gradients_in_bf16(group) for group in groups]
    assert size == 1 or sys.platform != "linux" or groups[0]._shared_memory

    torch.set_default_dtype(torch.float64)
    prepare = Images.prepare
    Images.prepare = lambda *arguments: prepare(*arguments).double()
    outcomes = []
    for index, case in enumerate(CASES):
        backbone = {"backbone": vit} if case.get("backbone") == VIT["backbone"] else {}
        with prepared({**COMMON, **case, **backbone}) as trial:
            training = trial.start(Hardware(torch.device("cpu"), groups[index % 2]))
            result = finish(training)
        measures = [result.row[name] for name in ("faa", "anytime_accuracy")]
        outcomes.append((state_of(training), result.details["buffer"]["sample_id"].to_pylist(), measures))
    torch.save([*outcomes, in_bf16], folder / f"{size}-{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory, tiny):
    folder, places = tmp_path_factory.mktemp("workers"), [(0, 1), (0, 3), (1, 3), (2, 3)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        with multiprocessing.get_context("spawn").Pool(4) as pool:
            pool.starmap_async(train_all, [(*place, folder, tiny("test_vit")) for place in places], chunksize=1).get(
                timeout=300
            )
    return [torch.load(folder / f"{size}-{rank}.pt") for rank, size in places]


@pytest.mark.slow
@pytest.mark.parametrize("case", range(len(CASES)), ids=lambda case: CASES[case]["method"])
def test_three_workers_run_the_same_experiment_as_one(outcomes, case):
    alone, first, *others = (outcome[case] for outcome in outcomes)
    torch.testing.assert_close(first[0], alone[0], rtol=1e-8, atol=1e-8, equal_nan=True)
    assert first[1:] == alone[1:]
    for other in others:
        torch.testing.assert_close(other[0], first[0], rtol=0, atol=0, equal_nan=True)
        assert other[1:] == first[1:]


@pytest.mark.slow
def test_gradients_in_bf16_are_those_of_one_worker_but_for_rounding(outcomes):
    (alone, _), through_each_transport = outcomes[0][-1], outcomes[1][-1]
    for summed in through_each_transport:
        assert summed[-1].tolist() == [0, 0, 0]
        for found, expected in zip(summed[:-1], alone[:-1], strict=True):
            assert found.dtype == torch.float32
            assert (found - expected).norm() < 0.1 * expected.norm()


def test_shared_memory_notices_a_worker_that_strays_or_ends(tmp_path):
    shared_memory._create_files(tmp_path, 2)
    with ThreadPoolExecutor(2) as pool:
        workers = list(pool.map(lambda rank: shared_memory.SharedMemory(tmp_path, rank, 2), range(2)))
        tensors = [torch.arange(6.0).view(2, 3).T for _ in workers]
        list(pool.map(shared_memory.SharedMemory.all_reduce, workers, tensors))
        assert tensors[0].tolist() == tensors[1].tolist() == [[0, 6], [2, 8], [4, 10]]
        with pytest.raises(ConnectionError, match="different exchanges"):
            list(pool.map(shared_memory.SharedMemory.all_reduce, workers, [torch.ones(2), torch.ones(3)]))
    workers[1]._outgoing[0].close()
    with pytest.raises(ConnectionError, match="ended"):
        workers[0].all_reduce(torch.ones(2))


def test_shards_cover_a_batch_once():
    assert [ProcessGroup(rank, 2).shard(32) for rank in range(2)] == [slice(0, 16), slice(16, 32)]
    for rows in range(10):
        assert [row for rank in range(4) for row in range(rows)[ProcessGroup(rank, 4).shard(rows)]] == list(range(rows))
