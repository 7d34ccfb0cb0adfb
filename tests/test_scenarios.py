"""The scenarios beside class-incremental learning, a larger first task, and forward transfer."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import earl_ray
from earl_ray.datasets.sources import load_dataset
from earl_ray.errors import InputError
from earl_ray.learn.transformed import ByFunction, MovePixels, TaskViews
from earl_ray.protocol.pixel_maps import pixel_maps, rotation_map
from earl_ray.protocol.stream import noisy_labels, split_into_tasks
from earl_ray.settings.registry import RECIPES
from earl_ray.settings.resolve import resolve
from earl_ray.store.model_files import AUDIT
from earl_ray.testing.trials import finish, prepared
from tests.support.trials import begin, bit_equal, digits, outcome, run, start, state_of, trial

TINY = {"tasks": 3, "epochs": 2, "train_per_class": 12, "buffer_size": 30}
ROWS = len(digits().train.labels)
OWN = """
import torch

def dim(inputs, task, random, *, step: float = 0.25):
    return inputs * (1 - step * task)

def shifted(inputs, task, random):
    return inputs + torch.from_numpy(random.normal(size=inputs.shape[1:])).to(inputs.device)

def cropped(inputs, task, random):
    return inputs[:, 1:]

def for_arrays(inputs, task, random):
    return inputs.astype(float)
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(OWN)
    return tmp_path / "mine.py"


def stream_of(**given):
    settings = resolve(given)
    return split_into_tasks(noisy_labels(digits(), settings), digits(), settings)


@pytest.mark.parametrize("shape", [(28, 28, 1), (9, 14, 3)])
def test_a_rotation_is_the_one_that_pillow_makes(shape):
    images = np.random.default_rng(0).integers(1, 256, (4, *shape), dtype=np.uint8)
    angles = [0, 31.7, 90, 166.2]
    transform = MovePixels(np.stack([rotation_map(*shape[:2], angle) for angle in angles]))
    turned = transform(torch.from_numpy(images), np.arange(4)).numpy()
    for image, angle, ours in zip(images, angles, turned, strict=True):
        assert np.array_equal(Image.fromarray(image.squeeze()).rotate(angle), ours.squeeze())


def test_every_task_permutes_whole_pixels_in_its_own_way():
    images = np.random.default_rng(0).integers(256, size=(5, 4, 6, 3), dtype=np.uint8)
    maps = pixel_maps("permuted", 4, 6, tasks=3, seed=0)
    assert (np.sort(maps) == np.arange(24)).all() and len(np.unique([*maps, np.arange(24)], axis=0)) == 4
    assert not np.array_equal(maps, pixel_maps("permuted", 4, 6, tasks=3, seed=1))
    views = TaskViews(images, 3, MovePixels(maps))
    expected = np.concatenate([images.reshape(5, 24, 3)[:, each] for each in maps]).reshape(15, 4, 6, 3)
    for ids in ([14, 0, 7, 7], [5, 9], []):
        assert np.array_equal(views.take(np.array(ids, int)), expected[ids])


@pytest.mark.parametrize("scenario", ["permuted", "rotated"])
def test_a_buffer_entry_keeps_the_look_and_the_label_of_its_own_task(scenario):
    training = start(**TINY, scenario=scenario, method="er")
    result = finish(training)
    bench = training.trainer.learner.bench
    tasks, rows = np.divmod(bench.buffer.ids, ROWS)
    assert np.array_equal(tasks, bench.buffer.tasks) and len(set(tasks)) == 3
    with_black = np.pad(digits().train.array.reshape(ROWS, 64), [(0, 0), (0, 1)])
    expected = np.take_along_axis(with_black[rows], pixel_maps(scenario, 8, 8, 3, seed=0)[tasks], 1)
    assert np.array_equal(bench.inputs.fetch(bench.buffer.ids).flatten(1), expected)
    stored = result.details["buffer"].to_pandas().query("task == 2")
    assert np.array_equal(stored.sample_id, rows) and np.array_equal(stored.true_label, digits().train.labels[rows])
    assert result.row["realised_noise_rate"] == pytest.approx(5 / 12) and result.row["faa_task_il"] is None


@pytest.mark.slow
def test_each_task_is_tested_under_its_own_transform_and_before_it_is_learnt():
    training = start(
        **TINY | {"train_per_class": 60, "epochs": 8}, scenario="permuted", method="finetune", noise_rate=0
    )
    test, maps = digits().test, pixel_maps("permuted", 8, 8, 3, seed=0)
    shown = [test.array.reshape(-1, 64)[:, each].reshape(test.array.shape) for each in maps]
    matrix = np.array(
        [
            [100 * np.mean(training.trainer.model().logits(images).argmax(1) == test.labels) for images in shown]
            for _ in training.epochs()
            if training.at_task_end
        ]
    )
    result = training.result()
    assert result.details["accuracy"]["accuracy"].to_pylist() == pytest.approx(matrix[np.tril_indices(3)])
    assert result.row["forward_transfer"] == pytest.approx((matrix[0, 1] + matrix[1, 2]) / 2 - 10)
    assert matrix.diagonal().min() > 50 and matrix[0, 1:].max() < 35


def test_forward_transfer_needs_known_classes_and_a_next_task():
    assert run(**TINY).row["forward_transfer"] is None
    assert run(**TINY, blur=0.5).row["forward_transfer"] is None
    assert run(**TINY, scenario="rotated", method="joint").row["forward_transfer"] is None


def test_instances_are_dealt_evenly_and_every_task_is_tested_on_all():
    stream = stream_of(scenario="instances", tasks=12, noise_rate=0.2)
    sizes = [len(task.sample_ids) for task in stream.tasks]
    assert np.array_equal(np.sort(np.concatenate([task.sample_ids for task in stream.tasks])), np.arange(ROWS))
    assert np.ptp(sizes) <= 1 and all(len(task.classes) == 10 for task in stream.tasks)
    other = stream_of(scenario="instances", tasks=12, seed=1)
    assert not np.array_equal(stream.tasks[0].sample_ids, other.tasks[0].sample_ids)
    row = run(**TINY, scenario="instances").row
    assert row["faa"] == pytest.approx(row["test_accuracy"]) and row["forward_transfer"] is not None


@pytest.mark.parametrize("scenario", ["instances", "permuted", "rotated"])
def test_no_task_trains_on_a_validation_sample(scenario):
    training = start(**TINY, scenario=scenario, validation=0.25)
    trained = np.concatenate([task.sample_ids for task in training.tasks]) % ROWS
    validated = np.flatnonzero(training._records._evaluation_set.labels >= 0) % ROWS
    assert len(set(trained) | set(validated)) == 120 and len(set(validated)) >= 25
    assert set(trained).isdisjoint(validated)
    row = finish(training).row
    assert row["val_faa"] is not None and row.get("faa") is None
    assert row["val_samples"] == len(set(validated))


def test_the_first_task_takes_its_classes_and_noise_still_crosses_tasks():
    stream = stream_of(first_task_classes=5, tasks=3, noise_rate=0.4, class_order="9+8+7+6+5+4+3+2+1+0")
    assert [task.classes.tolist() for task in stream.tasks] == [[9, 8, 7, 6, 5], [4, 3, 2], [1, 0]]
    assert set(digits().train.labels[stream.tasks[2].sample_ids]) == set(range(10))
    assert np.array_equal(stream.labels, stream_of(noise_rate=0.4).labels)


@pytest.mark.parametrize("scenario", ["instances", "rotated"])
@pytest.mark.parametrize("noise", ["asymmetric", "instance", "open_set"])
def test_the_noisy_labels_are_those_of_the_class_incremental_stream(scenario, noise):
    given = {"noise": noise, "noise_rate": 0.3, "tasks": 4}
    stream, by_class = stream_of(**given, scenario=scenario), stream_of(**given)
    assert (stream.labels.reshape(-1, ROWS) == by_class.labels).all()
    test_labels = np.arange(10)
    is_tested = stream.scored_in(stream.tasks[0], test_labels, np.zeros(10) if scenario == "rotated" else None)
    assert is_tested.sum() == (8 if noise == "open_set" else 10)


@pytest.mark.parametrize("method", [name for name, recipe in RECIPES.items() if not recipe.adapts_pretrained])
def test_every_method_learns_a_stream_of_shared_classes_or_says_why_not(method):
    given = TINY | {"tasks": 2, "train_per_class": 6, "scenario": "rotated", "method": method}
    given["epochs"] = 2 if method == "second_split" else 1
    try:
        training = begin(**given, noise_rate=0.2)
    except InputError as error:
        assert "scenario" in str(error)
    else:
        row = finish(training).row
        assert row["status"] == "finished" and 0 <= row["faa"] <= 100


def test_a_resumed_trial_ends_as_one_that_ran_through():
    given = TINY | {"scenario": "rotated", "augment": True, "anytime_every": 100}
    through, stopped, resumed = start(**given), start(**given), start(**given)
    for _ in zip(range(3), stopped.epochs(), strict=False):
        pass
    resumed.resume(stopped.checkpoint())
    assert outcome(finish(resumed)) == outcome(finish(through)) and bit_equal(state_of(resumed), state_of(through))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["er", "ridge"])
def test_the_audit_ranks_each_label_once_and_is_not_fooled_by_its_copies(method, mine):
    # With no step, all tasks look alike, and a wrong label would be confirmed by its copy in another task.
    given = TINY | {"train_per_class": 40, "scenario": "mine:dim", "step": 0.0, "noise_rate": 0.3}
    with prepared(given | {"method": method, "save_model": True}) as ready:
        result = finish(ready.start())
    audit = pd.read_parquet(io.BytesIO(result.files[AUDIT]))
    is_wrong = audit.label.astype(int) != digits().train.labels[audit.sample_id]
    assert audit.sample_id.is_unique and len(audit) == 400 and is_wrong[:120].mean() > 0.7
    assert result.row["estimated_noise_rate"] > 0.15


def test_an_export_holds_its_buffer_as_the_tasks_showed_it():
    training = start(**TINY, scenario="permuted", method="er")
    finish(training)
    bench, held = training.trainer.learner.bench, training.trainer.model().saved.held_samples
    assert b"".join(held["sample"].to_pylist()) == bench.inputs.fetch(bench.buffer.ids).numpy().tobytes()


def test_frozen_features_follow_the_task_and_the_seed(tiny):
    def features(seed):
        training = begin(tasks=2, scenario="rotated", backbone=tiny("test_vit"), freeze=True, seed=seed)
        return training.trainer.learner.bench.inputs.fetch(np.array([0, ROWS]))

    first_row = torch.cat([features(0), features(1)])
    assert first_row.abs().sum(1).all() and len(first_row.unique(dim=0)) == 4


def test_a_users_function_gets_the_same_draws_for_each_batch_of_a_task():
    def noisy(inputs, task, random):
        return inputs + 100.0 * task + random.integers(50)

    transform, images = ByFunction(noisy, seed=0, brightest=255), torch.zeros(4, 2, 2, 1, dtype=torch.uint8)
    mixed = transform(images, np.array([1, 0, 3, 1]))
    assert mixed.dtype == torch.uint8 and mixed[2].min() == 255
    assert torch.equal(mixed[[0, 3]], transform(images[:2], np.array([1, 1])))
    assert 100 != mixed[0].max() - mixed[1].max() > 50


def test_a_users_scenario_has_settings_and_its_code_gives_the_id(mine, cli):
    row = earl_ray.run(**TINY, scenario="mine:dim", step=0.5)
    assert row.scenario_settings == "step" and row.step == 0.5 and row.forward_transfer is not None
    mine.write_text(OWN.replace("1 - step", "1 + step"))
    assert earl_ray.run(**TINY, scenario="mine:dim", step=0.5).trial_id != row.trial_id
    mine.with_name("s.yaml").write_text("settings: {scenario: 'mine:dim'}\ntune: {space: {step: [0.1, 0.2]}}")
    status, printed = cli("sweep", "s.yaml", "--dry-run")
    assert status == 2 and "Move it to grid" in printed


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ridge", "er"])
def test_a_users_scenario_shifts_a_table(mine, method):
    frame = pd.DataFrame(digits().train.array.reshape(ROWS, 64)[:200, 20:30] + 0.5).add_prefix("x")
    frame.assign(label=digits().train.labels[:200]).to_csv("rows.csv", index=False)
    row = earl_ray.run(data="rows.csv", scenario="mine:shifted", tasks=2, method=method, save_model=True)
    assert row.status == "finished" and row.faa > 25


@pytest.mark.parametrize(
    ("name", "message"), [("cropped", "shape that it gets"), ("for_arrays", "failed on a tensor of torch.uint8")]
)
def test_a_users_scenario_that_misreads_its_batch_gets_a_message(mine, cli, name, message):
    status, printed = cli("run", "--set", f"scenario=mine:{name}")
    assert status == 2 and message in printed


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"scenario": "rotated", "class_order": "shuffled"}, "class_order: under scenario: rotated every task"),
        ({"scenario": "instances", "blur": 0.1}, "blur: under"),
        ({"scenario": "permuted", "first_task_classes": 5}, "first_task_classes: under"),
        ({"scenario": "permuted", "augment": True}, "another permutation"),
        ({"scenario": "permuted", "tasks": 1001}, "at most 1,000"),
        ({"scenario": "rotated", "dataset": "ntu60"}, "this data has skeletons"),
        ({"scenario": "instances", "dataset": "glue_nli"}, "the data itself fixes"),
        ({"scenario": "instances", "tasks": 11, "train_per_class": 1}, "more than the 10 training samples"),
        ({"first_task_classes": 7}, "Use 6 or fewer"),
        ({"first_task_classes": 5, "tasks": 1}, "at least 2"),
        ({"first_task_classes": 5, "noise": "open_set", "noise_rate": 0.1}, "5 of the 8 classes"),
    ],
)
def test_what_cannot_go_together_is_refused_with_the_reason(given, message):
    with pytest.raises(InputError, match=message):
        begin(**given)


def test_the_defaults_follow_the_scenario_and_leave_older_ids_alone():
    assert not resolve({"dataset": "cifar10", "scenario": "permuted"}).augment
    split, permuted = resolve({"dataset": "mnist"}), resolve({"dataset": "mnist", "scenario": "permuted"})
    assert (split.tasks, split.batch_size, permuted.tasks, permuted.batch_size) == (5, 10, 20, 128)
    ids = {trial(**given).id for given in ({}, {"scenario": "classes"})}
    assert len(ids) == 1 and trial(scenario="rotated").id not in ids


def test_mnist_is_read_whole(real_data):
    mnist = load_dataset("mnist", str(real_data("mnist")))
    assert mnist.train.array.shape == (60_000, 28, 28, 1) and mnist.test.labels[:3].tolist() == [7, 2, 1]


def test_co2l_takes_no_replayed_sample_as_an_anchor_although_its_class_recurs(monkeypatch):
    from earl_ray.methods.co2l import learner

    anchors, loss = [], learner.asymmetric_supcon_loss
    monkeypatch.setattr(learner, "asymmetric_supcon_loss", lambda *given: anchors.append(given[2]) or loss(*given))
    training = start(**{**TINY, "epochs": 1}, method="co2l", scenario="instances", finetune_epochs=1)
    finish(training)
    assert len(torch.cat(anchors)) > torch.cat(anchors).sum() == sum(len(task.sample_ids) for task in training.tasks)
