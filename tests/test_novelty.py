"""Novelty flags about 1% of the usual inputs, and those unlike any that were learnt, also after updates."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from earl_ray import ContinualClassifier
from earl_ray.model.folder import read_folder
from earl_ray.trust.novelty import Clusters, cluster
from tests.support.trials import ROOT


def test_novelty_is_low_wherever_any_batch_has_been():
    random = np.random.default_rng(0)

    def rows(centre, count=600, category=7):
        return torch.tensor(np.c_[1000 * random.normal(centre, size=(count, 3)), np.full(count, category)])

    clusters = cluster(rows(0, 4000), [3], None, random)
    assert 0.002 < (clusters.novelty(rows(0, 2000), [3]) > 1).double().mean() < 0.04
    assert (clusters.novelty(rows(8), [3]) > 1).all() and (clusters.novelty(rows(0, category=8), [3]) > 1).all()
    for centre in (8, 0, 0):
        clusters = cluster(rows(centre), [3], clusters, random)
    assert len(clusters.centres) <= 512 and (clusters.novelty(torch.cat([rows(8), rows(0)]), [3]) > 1).sum() < 60
    assert clusters.novelty(torch.full((1, 4), torch.nan, dtype=torch.float64), [3]).isfinite().all()


def test_the_novelty_of_features_finds_a_direction_that_was_never_seen():
    random = np.random.default_rng(0)
    kinds = np.arange(400) % 4
    features = torch.tensor(5 * np.eye(20)[kinds] + random.normal(size=(400, 20)))
    clusters = cluster(features[:80][kinds[:80] < 3], None, None, random)
    assert roc_auc_score(kinds[80:] == 3, clusters.novelty(features[80:], None)) > 0.95
    assert clusters.sizes.min() >= 3


def flagged(clusters, vectors, categorical=None):
    return float((clusters.novelty(vectors, categorical) > 1).double().mean())


@pytest.mark.parametrize(("updates", "by_topic"), [(1, False), (12, False), (12, True), (100, False)])
def test_one_percent_is_novel_after_any_number_of_updates_and_other_topics_still_are(updates, by_topic):
    random = np.random.default_rng(0)
    topics = random.normal(size=(80, 48))

    def about(kinds):
        # Some topics are three times as wide as others.
        return torch.tensor(topics[kinds] + (0.3 + kinds[:, None] % 7 / 10) * random.normal(size=(len(kinds), 48)))

    kinds, clusters = random.integers(60, size=6000), None
    for batch in np.array_split(np.sort(kinds) if by_topic else kinds, updates):
        clusters = cluster(about(batch), None, clusters, random)
    # Many small updates flag fewer, because the centres have improved since some distances were measured.
    assert (0.003 if updates <= 12 else 0.001) < flagged(clusters, about(kinds)) < 0.025
    assert flagged(clusters, about(random.integers(60, 80, 1000))) > 0.9
    assert len(clusters.centres) <= 512 and clusters.sizes.sum() == 6000


def test_a_table_may_gain_columns_and_fill_empty_ones():
    random = np.random.default_rng(0)

    def rows(count=1500):
        numbers = random.normal(5000, 1000, size=(count, 3))
        return torch.tensor(np.c_[random.integers(3, size=count), numbers, random.integers(2, size=count)])

    narrow, wide = rows()[:, :3], rows()
    narrow[:, 2] = torch.nan
    first = cluster(narrow, [0], None, random)
    padded = torch.cat([narrow, torch.full((1500, 2), torch.nan)], 1)
    torch.testing.assert_close(first.novelty(padded, [0, 4]), first.novelty(narrow, [0]))

    clusters = Clusters.from_tensors(cluster(wide, [0, 4], first, random).as_tensors())
    assert flagged(clusters, padded, [0, 4]) < 0.02 and 0.003 < flagged(clusters, rows(4000), [0, 4]) < 0.04
    for column, value in ((1, 15_000), (2, 15_000), (3, 15_000), (4, 7)):
        assert flagged(clusters, rows().index_fill(1, torch.tensor(column), value), [0, 4]) > 0.95


def test_the_clusters_of_format_2_are_updated():
    earlier = Clusters.from_tensors(read_folder(ROOT / "tests/models/format_2").tensors)
    random = np.random.default_rng(0)
    usual = earlier.means + earlier.centres / earlier.scales
    far = earlier.means + (30 + torch.tensor(random.normal(size=(60, 5)))) / earlier.scales
    later = cluster(far, [], earlier, random)
    assert flagged(earlier, far, []) == 1 and flagged(later, far, []) < 0.1 and later.radius >= earlier.radius
    assert flagged(later, usual, []) == flagged(earlier, usual, [])


@pytest.mark.parametrize(("count", "times"), [(2, 1), (4, 3), (6, 1), (9, 1), (30, 3)])
def test_no_centre_is_a_sample(tmp_path, count, times):
    random = np.random.default_rng(0)
    rows = random.normal(size=(count, 8))
    # Independent labels make it learn every repeat. The last update is of one outlier.
    model = ContinualClassifier(random_features=16).fit(np.tile(rows, (times, 1)), np.arange(count * times) // 7 % 2)
    rows = np.r_[rows, np.full((1, 8), 9.0)]
    model.partial_fit(rows[-1:], [0]).save(tmp_path / "model")
    clusters = Clusters.from_tensors(read_folder(tmp_path / "model").tensors)
    if count < 5:
        assert clusters is None and np.isnan(model.novelty(rows)).all()
    else:
        assert (model.novelty(rows) * float(clusters.radius)).min() > 0.3 and clusters.sizes.min() >= 3
