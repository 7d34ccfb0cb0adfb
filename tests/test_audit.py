from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import roc_auc_score

import earl_ray
from earl_ray.data.dataset import Split
from earl_ray.data.rowfile import RowFile
from earl_ray.models import audit
from earl_ray.models.noise_rate import noise_rate
from tests.support.files import class_folders, measurements, save
from tests.support.trials import ROOT, digits, finish, mean_of_seeds, run, start


def test_each_sample_is_judged_by_a_discriminant_that_has_not_seen_it(tmp_path, monkeypatch):
    monkeypatch.setattr(audit, "_SHRINKAGE", 0)
    random, labels = np.random.default_rng(0), np.array([0, 1, 2] * 3 + [0])
    features = (random.normal(size=(10, 2)) + labels[:, None] + 50).astype(np.float32)
    rows = RowFile(save(tmp_path / "rows", features.tobytes()), (10, 2), "float32")
    judged = audit.cross_validate(rows, labels, np.zeros(10, int), *np.ones((2, 1, 3), bool), random)
    for row in range(10):
        others = np.delete(np.arange(10), row)
        plain = LinearDiscriminantAnalysis().fit(features[others].astype(float), labels[others])
        pooled = (
            sum(
                np.cov(features[others][labels[others] == k].T, bias=True) * (labels[others] == k).sum()
                for k in range(3)
            )
            / 9
        )
        distances = np.array(
            [(features[row] - mean) @ np.linalg.solve(pooled, features[row] - mean) for mean in plain.means_]
        )
        shares = np.exp(-distances / 2) / np.exp(-distances / 2).sum()
        assert judged.losses[row] == pytest.approx(-np.log(shares[labels[row]]), abs=1e-2)
        assert (judged.best[row], judged.ranks[row]) == (shares.argmax(), (shares > shares[labels[row]]).sum())


@pytest.mark.parametrize("rate", [0, 0.2, 0.6])
def test_the_noise_rate_is_estimated_from_the_labels_alone(rate):
    row = mean_of_seeds(5, noise_rate=rate, train_per_class=None, epochs=10, buffer_size=200, save_model=True)
    assert row["estimated_noise_rate"] == pytest.approx(rate, abs=0.05)
    assert row["estimated_purity"] == pytest.approx(row["purity"], abs=0.1)


@pytest.mark.parametrize("rate", [0.2, 0.4])
def test_most_confusions_between_two_classes_count_as_noise(rate):
    row = mean_of_seeds(6, noise="asymmetric", noise_rate=rate, train_per_class=None, epochs=10, save_model=True)
    # The estimate finds about 85% of them, and one seed varies by 0.04.
    assert 0.7 * rate < row["estimated_noise_rate"] < 1.1 * rate


@pytest.mark.parametrize(("classes", "gap", "noisy_classes"), [(2, 1.5, 0), (2, 1.5, 2), (6, 4, 2)])
def test_hard_samples_are_no_noise_and_noise_in_a_few_classes_is(classes, gap, noisy_classes, tmp_path):
    random, truth = np.random.default_rng(0), np.arange(12_000) % classes
    features = (gap * np.eye(classes)[truth] + random.normal(size=(len(truth), classes))).astype(np.float32)
    labels = np.where((truth < noisy_classes) & (random.random(len(truth)) < 0.3), (truth + 1) % classes, truth)
    rows = RowFile(save(tmp_path / "rows", features.tobytes()), features.shape, "float32")
    judged = audit.cross_validate(rows, labels, np.zeros_like(truth), *np.ones((2, 1, classes), bool), random)
    estimate = noise_rate(judged.ranks, np.full(len(truth), classes), judged.best, judged.margins)
    assert estimate == pytest.approx(np.mean(labels != truth), abs=0.03)


def test_an_audit_reads_no_true_label_and_survives_a_resumption():
    data, random = digits(), np.random.default_rng(0)
    scrambled = replace(
        data,
        train=replace(data.train, true_labels=random.permutation(data.train.labels)),
        test=Split(data.test.inputs, random.permutation(data.test.labels)),
    )
    first, resumed = start(dataset=scrambled, save_model=True), start(dataset=scrambled, save_model=True)
    next(first.epochs())
    resumed.resume(first.checkpoint())
    assert finish(resumed).files["audit.parquet"] == run(save_model=True).files["audit.parquet"]


def test_the_wrong_labels_of_a_table_come_first_with_their_corrections(cli, tmp_path):
    table = pd.read_csv(ROOT / "searches/own_data/machines.csv").replace("leak", "<b>leak")
    row = earl_ray.run(
        store="store",
        dataset="custom",
        data=save(tmp_path / "t.csv", table.drop(columns="true_label").to_csv()),
        epochs=20,
    )
    assert (row.purity, row.realised_noise_rate) == (None, None) and 0.2 < row.estimated_noise_rate < 0.4
    status, printed = cli("audit", "store", "--out", "audit.csv")
    assert status == 0 and f"{row.estimated_noise_rate:.3f}" in printed
    assert "trained again" not in cli("audit", "store", "--out", "audit.csv")[1]
    ranked = pd.read_csv("audit.csv")
    given = table.loc[ranked.sample_id].reset_index()
    assert ranked.score.is_monotonic_decreasing and ranked[["id", "label"]].equals(given[["id", "label"]])
    assert roc_auc_score(given.label != given.true_label, ranked.score) > 0.98
    assert (ranked.suggested_label == given.true_label).mean() > 0.95
    assert cli("report", "store")[0] == 0
    page = (tmp_path / "store/report/index.html").read_text()
    assert "Suspect labels" in page and f"pressure {given.pressure[0]:g}" in page and "<b>leak" not in page
    assert f">{given.id[0]}<" in page


def test_a_suggestion_may_be_a_class_of_another_task(cli, tmp_path):
    table = measurements(each=30).assign(task=[0] * 80 + [1] * 40)
    truth, table.loc[80:, "label"] = table.label.copy(), "b"
    earl_ray.run(store="store", dataset="custom", data=save(tmp_path / "t.csv", table.to_csv()), epochs=10)
    assert cli("audit", "store", "--out", "audit.csv")[0] == 0
    ranked = pd.read_csv("audit.csv", keep_default_na=False).query("sample_id >= 80")
    assert np.mean(ranked.suggested_label.to_numpy() == truth[ranked.sample_id].to_numpy()) > 0.9


def test_the_report_shows_the_most_suspect_images(cli, tmp_path):
    data = class_folders(tmp_path / "data", ["$a$", "b"], each=20)
    (data / "b/3.png").rename(data / "$a$/stray.png")
    earl_ray.run(store="store", dataset="custom", data=data, epochs=4, save_model=True)
    assert cli("audit", "store", "--out", "audit.csv")[0] == 0
    assert pd.read_csv("audit.csv").loc[0, ["id", "label", "suggested_label"]].tolist() == ["$a$/stray.png", "$a$", "b"]
    assert cli("report", "store")[0] == 0 and len(list(tmp_path.glob("store/report/figures/suspects_*.png"))) == 1
