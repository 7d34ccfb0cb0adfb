from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import earl_ray
from earl_ray.model.audit import audit_learnt_labels
from earl_ray.samples.dataset import Split
from earl_ray.trust.noise_rate import noise_rate
from tests.support.files import class_folders, measurements, save
from tests.support.trials import ROOT, begin, digits, finish, mean_of_seeds, run, start


@pytest.mark.slow
def test_a_network_that_has_memorised_a_tables_labels_does_not_judge_them(tmp_path):
    random, truth = np.random.default_rng(0), np.arange(600) % 2
    table = pd.DataFrame(random.normal(size=(600, 30)) + truth[:, None]).add_prefix("x")
    table["label"] = truth ^ (np.arange(600) < 120)
    data = save(tmp_path / "t.csv", table.to_csv(index=False))
    training = begin(data=str(data), method="earl", epochs=60, lr=0.1, test_share=0)
    assert finish(training).row["estimated_noise_rate"] == pytest.approx(0.2, abs=0.08)
    audit = audit_learnt_labels(training.trainer, tasks_are_fixed=False)
    assert np.mean(audit.ids[:120] < 120) > 0.9 and (np.diff(audit.probability_wrong) <= 0).all()


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0, 0.2, 0.6])
def test_the_noise_rate_is_estimated_from_the_labels_alone(rate):
    row = mean_of_seeds(5, noise_rate=rate, train_per_class=None, epochs=10, buffer_size=200, save_model=True)
    assert row["estimated_noise_rate"] == pytest.approx(rate, abs=0.05)
    assert row["estimated_purity"] == pytest.approx(row["purity"], abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0.2, 0.4])
def test_most_confusions_between_two_classes_count_as_noise(rate):
    row = mean_of_seeds(6, noise="asymmetric", noise_rate=rate, train_per_class=None, epochs=10, save_model=True)
    # The estimate finds about 85% of them, and one seed varies by 0.04.
    assert 0.7 * rate < row["estimated_noise_rate"] < 1.1 * rate


@pytest.mark.parametrize(("classes", "gap", "noisy_classes"), [(2, 1.5, 0), (2, 1.5, 2), (6, 4, 2)])
def test_hard_samples_are_no_noise_and_noise_in_a_few_classes_is(classes, gap, noisy_classes):
    random, truth = np.random.default_rng(0), np.arange(12_000) % classes
    features = (gap * np.eye(classes)[truth] + random.normal(size=(len(truth), classes))).astype(np.float32)
    labels = np.where((truth < noisy_classes) & (random.random(len(truth)) < 0.3), (truth + 1) % classes, truth)
    # The features are the logits of the best classifier, up to a factor.
    estimate = noise_rate(features, labels, np.ones(features.shape, bool), np.arange(len(labels)))
    assert estimate == pytest.approx(np.mean(labels != truth), abs=0.03)


def test_the_noise_rate_of_a_table_with_few_distinct_rows(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(2, size=(1000, 3))).add_prefix("x")
    table["label"] = table.x0 ^ (random.random(1000) < 0.2)
    training = begin(data=str(save(tmp_path / "t.csv", table.to_csv(index=False))), method="ridge", random_features=64)
    assert finish(training).row["estimated_noise_rate"] == pytest.approx(0.2, abs=0.08)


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


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_report_shows_the_most_suspect_images(cli, tmp_path):
    data = class_folders(tmp_path / "data", ["$a$", "b"], each=20)
    (data / "b/3.png").rename(data / "$a$/stray.png")
    earl_ray.run(store="store", dataset="custom", data=data, epochs=4, save_model=True)
    assert cli("audit", "store", "--out", "audit.csv")[0] == 0
    assert pd.read_csv("audit.csv").loc[0, ["id", "label", "suggested_label"]].tolist() == ["$a$/stray.png", "$a$", "b"]
    assert cli("report", "store")[0] == 0 and len(list(tmp_path.glob("store/report/figures/suspects_*.png"))) == 1
