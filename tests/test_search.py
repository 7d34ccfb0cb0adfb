"""Search files and --set, through the command line."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from earl_ray.settings.identity import Fingerprints, trial_id
from earl_ray.settings.resolve import resolve
from earl_ray.settings.search import read_search
from earl_ray.settings.trial import BUILT_IN_SETTINGS
from tests.support.trials import ROOT, digits

CLEAN = "settings:\n  lr: 0.01\n  augment: true\ngrid:\n  method: [er_ace, derpp]\n  seed: [1, 10]\n"


@pytest.fixture
def dry_run(cli):
    def call(content, *arguments):
        Path("search.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return cli("sweep", "search.yaml", "--dry-run", *arguments)

    return call


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("0.01", "1e-2"),
        CLEAN.replace("0.01", '"0.010"').replace("true", "Yes").replace("10]", "010]"),
        CLEAN.replace("er_ace", "ER-ACE").replace("derpp", "DER++"),
        CLEAN.upper(),
        CLEAN.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "---\n# A title\n" + CLEAN.replace("[1, 10]", "\n    - 1\n    - 10.0\n    - 1"),
        CLEAN.replace("settings:\n", "cases:\n- <<: &base {lr: 0.5}\n"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_trials(dry_run, content):
    expected = dry_run(CLEAN)
    assert expected[0] == 0 and expected[1].endswith("4 trials, 4 to run\n")
    assert dry_run(content) == expected


BOMB = "a0: &a0 [1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 8}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("settings: {bufer_size: 5}", ["bufer_size", "Did you mean buffer_size?"]),
        ("settings: {learning_rate: 5}", ["Did you mean lr?"]),
        ("grids: {seed: [0]}", ["grids", "Did you mean grid?"]),
        ("lr: 0.1", ["lr", "under settings"]),
        ("settings:\n  lr: 0.1\n  LR: 0.2", ["line 3", "lr is repeated"]),
        ("settings: {lr: 0.1}\ngrid: {lr: [0.2]}", ["lr is under both settings and grid"]),
        ("settings: {alpha: 75}", ["alpha", "[0, 1)", "Did you mean 0.75?"]),
        ("settings: {noise_rate: 40%}", ["noise_rate", "Did you mean 0.4?"]),
        ("settings:\n  lr: 0,1", ["lr", "decimal point"]),
        ("settings: {lr: nan}", ["lr", "above 0"]),
        ("settings: {epochs: 2.5}", ["epochs", "whole number"]),
        ("settings: {seed: 99999999999999999999}", ["seed", "whole number"]),
        ("settings: {alpha: 0.99}", ["alpha", "admits no sample"]),
        ("settings: {method: erl}", ["method", "Did you mean earl?"]),
        ("settings: {lr: [0.1, 0.2]}", ["lr", "under grid"]),
        ("settings: {noise: symmetric}", ["needs a noise_rate"]),
        ("settings: {buffer_size: 0}", ["buffer_size", "finetune"]),
        ("settings: {workers: 64}", ["workers", "batch of 32"]),
        ("grid: {seed: []}", ["seed is empty"]),
        ("grid:\n  seed:", ["seed is empty"]),
        ("settings: {tasks: 11}", ["tasks", "10 classes"]),
        ("settings: {dataset: cifar10, data: nowhere}", ["data", "nowhere", "no such file"]),
        ("settings: {dataset: digits, data: somewhere}", ["data", "embedded"]),
        ("name: ../elsewhere", ["name", "no slash"]),
        ("cases: []", ["cases"]),
        ("resources: {gpus: 2}", ["gpus", "set workers"]),
        ("resources: {gpu: 1}", ["Did you mean gpus?"]),
        ("tune: {prune: halfing, space: {lr: [0.1]}}", ["prune", "halving, true or false"]),
        ("tune: {prune: halving, parallel: 4, space: {lr: [0.1]}}", ["parallel has no effect"]),
        ("tune: {seeds: 0, space: {lr: [0.1]}}", ["seeds"]),
        ("track: [tensorbored]", ["track", "tensorboard"]),
        ("track: {mlflow: here}", ["track must list trackers"]),
        ("tune: {trials: 5}", ["tune needs a space"]),
        ("tune: {space: {noise_rate: [0, 0.4]}}", ["noise_rate", "Move it to grid"]),
        ("tune: {space: {lr: {low: 1, high: 0.1}}}", ["lr", "low must be below high"]),
        ("tune: {space: {alpha: {low: 0, high: 0.9, log: true}}}", ["alpha", "above 0"]),
        ("tune: {space: {alpha: {low: 0, high: 0.999}}}", ["admits no sample"]),
        ("grid: {lr: [0.1]}\ntune: {space: {lr: [0.2]}}", ["both grid and tune"]),
        ("settings: {train_per_class: 1}\ntune: {space: {lr: [0.1, 0.2]}}", ["too few samples"]),
        ("", ["needs settings"]),
        ("settings:\n\tlr: 0.1", ["line 2", "spaces"]),
        ("settings: {lr: !!python/name:os.system x}", ["no YAML tags"]),
        ("# caf\xe9\n".encode("cp1252"), ["UTF-8"]),
        pytest.param("#" * 2**20 + "\n", ["1 MiB"], id="large"),
        pytest.param("[" * 100_000, ["nest"], id="deep"),
        pytest.param(BOMB, ["aliases expand"], id="aliases"),
        ("a: &a [*a]", ["contains itself"]),
        pytest.param(
            f"grid: {{seed: {list(range(1001))}, epochs: {list(range(1, 101))}}}",
            ["100,100 trials", "100,000"],
            id="grid",
        ),
    ],
)
def test_bad_input_is_refused_with_its_cause_before_anything_is_written(cli, content, words):
    Path("search.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    status, output = cli("sweep", "search.yaml")
    assert status == 2 and len(output.splitlines()) == 1
    assert [word for word in words if word not in output] == []
    assert [path.name for path in Path().iterdir()] == ["search.yaml"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["sweep", "absent.yaml"], "absent.yaml: Cannot read"),
        (["run", "--set", "lr"], "KEY=VALUE"),
        (["run", "--set", "lr=1", "--set", "LR=2"], "repeated"),
        (["run", "--set", "lr=1,2"], "several values"),
        (["run", "--set", "workers=2"], "earl-ray sweep"),
        (["run", "--store", ""], "empty"),
        (["run", "--store", "nonsense://x"], "Cannot open"),
        (["status", "absent"], "no store"),
    ],
)
def test_bad_arguments_are_refused(cli, arguments, words):
    status, output = cli(*arguments)
    assert status == 2 and words in output


def test_set_replaces_a_setting_wherever_it_was_given(dry_run):
    content = "settings: {epochs: 3}\ngrid: {seed: [0, 1, 2]}\ncases: [{lr: 0.1}, {lr: 0.2}]"
    assert dry_run(content, "--set", "epochs=1,2", "--set", "seed=7", "--set", "lr=0.3") == dry_run(
        "settings: {seed: 7, lr: 0.3}\ngrid: {epochs: [1, 2]}"
    )


def test_trials_that_differ_only_in_unused_settings_are_one(dry_run):
    content = "grid: {method: [finetune, er_ace, earl], buffer_size: [10, 20], alpha: [0.5, 0.75, 0.9]}"
    assert dry_run(content)[1].endswith(f"{1 + 2 + 6} trials, 9 to run\n")
    assert (resolve({"method": "er_ace", "alpha": 0.5}).own, resolve({"method": "joint"}).buffer_size) == ({}, None)


def test_a_rate_alone_means_symmetric_and_no_noise_has_no_rate():
    assert resolve({"noise_rate": 0.2}).noise == "symmetric"
    assert resolve({"noise": "none", "noise_rate": 0.2}).noise_rate is None


def test_a_path_in_a_file_is_relative_to_that_file(tmp_path):
    (tmp_path / "search.yaml").write_text("settings: {data: ../images}")
    assert read_search(tmp_path / "search.yaml").settings["data"] == str(tmp_path.parent / "images")


def test_trial_ids_change_only_with_a_methods_revision():
    assert digits().fingerprint == "8a1cd85fdc74ce19ace2"
    assert trial_id(resolve({"noise_rate": 0.4}), Fingerprints(digits().fingerprint)) == "40ea11e477382faafa63"
    assert (
        trial_id(resolve({"method": "derpp", "dataset": "cifar100"}), Fingerprints("data"), validation=0.2)
        == "45667706bb9a2134fc55"
    )


def test_a_setting_that_a_release_added_changes_only_the_ids_that_use_it():
    settings, content = resolve({}), Fingerprints("data")
    added = ("consolidation", "diagnostics")
    before_they_existed = replace(settings, **dict.fromkeys(added))
    assert trial_id(before_they_existed, content) == trial_id(settings, content)
    assert trial_id(replace(settings, diagnostics=True), content) != trial_id(settings, content)


@pytest.mark.parametrize("search", sorted((ROOT / "searches").rglob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_searches_are_valid_and_a_dry_run_writes_nothing(cli, search):
    status, output = cli("sweep", search, "--dry-run")
    assert status == 0 and f"results/{search.stem}\n" in output
    assert not list(Path().iterdir())


def test_every_setting_is_listed_and_documented(cli):
    listing, page = (
        cli("list", "settings")[1],
        "".join((ROOT / f"docs/reference/{name}.md").read_text() for name in ("settings", "methods")),
    )
    assert [name for name in BUILT_IN_SETTINGS if f"\n{name} " not in listing or f"`{name}`" not in page] == []


def test_output_survives_an_ascii_locale(tmp_path):
    (tmp_path / "search.yaml").write_text("name: Zoë", encoding="utf-8")
    command = [sys.executable, "-m", "earl_ray.sweep", "search.yaml", "--dry-run"]
    output = subprocess.check_output(command, cwd=tmp_path, env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert output.endswith(b"results/Zo?\n1 trials, 1 to run\n")
