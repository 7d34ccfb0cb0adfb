import numpy as np
import pandas as pd
import pytest

import earl_ray
from earl_ray.serving.update_scores import Compared, forgetting_in_words
from tests.support.files import measurements, save


@pytest.mark.slow
def test_an_update_scores_each_batch_before_learning_it_and_names_what_it_forgets(cli, tmp_path):
    table = measurements(("a", "b", "c", "d"), each=40)
    old = save(tmp_path / "old.csv", table[table.label < "c"].to_csv())
    earl_ray.run(store="store", dataset="custom", data=old, method="ridge", keep_rows=0, save_model=True)
    assert cli("export", "store", "--out", "model")[0] == 0
    a, b, c, d = (table[table.label == label] for label in "abcd")
    batches = [[c[:20]], [a[:30], b[:5].assign(label="a"), c[20:35], d[:9]]]
    new = pd.concat([pd.concat(parts).assign(task=task) for task, parts in enumerate(batches)])
    status, printed = cli("update", "model", save(tmp_path / "new.csv", new.to_csv(index=False)), "--out", "updated")
    assert status == 0 and "All its classes are new" in printed
    assert (
        "Accuracy on its 50 samples of known classes, before learning: 90.00%. "
        "Always answering the commonest class gives 70.00%."
    ) in printed
    assert "Whether old classes got worse is not known" in printed

    # Most samples like those of b are now called e.
    new = pd.concat([*[b.assign(label="e", split="train")] * 4, pd.concat([a, b]).assign(split="test")])
    printed = cli("update", "model", save(tmp_path / "new.csv", new.to_csv(index=False)), "--out", "displaced")[1]
    assert "Old classes that got worse: b (recall from 100 to 0 on 40 test samples).\n" in printed


def test_a_class_is_judged_by_test_samples_first_and_chance_is_no_forgetting():
    labels = np.repeat([0, 1], 10)
    one_lost = Compared("test sample", labels[:10], labels[:10], np.r_[2, labels[1:10]])
    all_lost = Compared("buffer sample", labels, labels, np.full(20, 2))
    assert forgetting_in_words("abz", np.arange(3), [one_lost, all_lost]) == (
        "Old classes that got worse: b (recall from 100 to 0 on 10 buffer samples). "
        "There were no samples to judge the other 1 by."
    )
    assert forgetting_in_words("a", np.arange(1), [one_lost]).startswith("No old class got clearly worse")
