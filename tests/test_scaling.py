import json

import pytest


@pytest.mark.parametrize(
    ("given", "is_too_small"),
    [
        ({"backbone": "convnet", "workers": 2}, True),
        ({"backbone": "convnet", "workers": 1}, False),
        ({"backbone": "convnet", "workers": 2, "batch_size": 512}, False),
        ({"backbone": "resnet18", "workers": 2}, False),
        ({"backbone": "resnet18", "workers": 16}, False),
        ({"backbone": "resnet18", "workers": 32}, True),
    ],
)
def test_a_dry_run_says_once_when_a_network_is_too_small_for_its_workers(cli, tmp_path, given, is_too_small):
    search = {"settings": {"dataset": "cifar10", **given}, "grid": {"seed": [0, 1]}}
    (tmp_path / "search.yaml").write_text(json.dumps(search))
    status, printed = cli("sweep", "search.yaml", "--dry-run")
    assert (status, printed.count("too small to gain from workers=")) == (0, int(is_too_small))
