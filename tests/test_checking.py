import numpy as np
import pandas as pd
import pytest

from earl_ray.trust.checking import estimate_noise, marked_for_checking, with_verified_labels
from tests.support.files import save

# The first quarter of the ranking is wrong.
TRUTH = np.where(np.arange(2000) < 500, "Dog", "007")
IDS = np.random.default_rng(0).permutation(2000)
AUDIT = marked_for_checking(
    pd.DataFrame({"sample_id": IDS, "id": [f"={each}" for each in IDS], "label": "007", "suggested_label": TRUTH})
)


def checked(is_checked):
    return AUDIT.assign(verified_label=np.where(is_checked, TRUTH, ""))


def test_the_interval_of_a_random_sample_covers_the_rate():
    random = np.random.default_rng(0)
    estimates = [estimate_noise(checked(random.permutation(2000) < 200)) for _ in range(100)]
    assert np.mean([bool(each) and each.low < 0.25 < each.high < each.low + 0.14 for each in estimates]) >= 0.9


def test_suspects_that_were_checked_too_do_not_bias_the_estimate():
    is_top, is_marked = np.arange(2000) < 300, AUDIT.random_check.to_numpy()
    estimate = estimate_noise(checked(is_top | is_marked))
    assert estimate == estimate_noise(checked(is_marked)) and estimate[:2] == (is_marked[:500].sum(), 200)
    assert estimate_noise(checked(is_top)) is None
    assert estimate_noise(checked(is_marked & (np.arange(2000) < 1700))) is None
    assert estimate_noise(checked(np.ones(2000, bool)))[2:5] == (0.25, 0.25, 0.25)
    own = estimate_noise(checked(is_top | (np.arange(2000) % 10 == 5)))
    assert (own.checked, own.rate) == (170, pytest.approx(0.25)) and not own.is_marked


def test_only_the_marked_rows_measure_a_ranking_of_corrected_labels():
    spread, marked = checked(np.arange(2000) % 10 == 5), checked(AUDIT.random_check)
    assert estimate_noise(spread) and estimate_noise(spread, is_corrected=True) is None
    assert estimate_noise(marked, is_corrected=True) == estimate_noise(marked)


def test_the_marked_sample_does_not_depend_on_the_ranking():
    reversed_audit = marked_for_checking(AUDIT[::-1])
    assert reversed_audit.random_check.equals(AUDIT.random_check[::-1])


@pytest.mark.parametrize("keys", [["sample_id"], ["id"], ["sample_id", "id"]])
def test_a_checked_file_is_read_as_a_spreadsheet_saves_it(tmp_path, keys):
    rows = AUDIT.iloc[[900, 3, 3, 4]].assign(id=lambda each: "'" + each.id, label=7)
    rows = rows[[*keys, "label"]].assign(**{"Verified Label": ["7", " dog", "DOG", ""]})
    file = save(tmp_path / "checked.csv", "\ufeffMy checks\r\n" + rows.to_csv(sep=";", index=False))
    verified = with_verified_labels(AUDIT, str(file)).verified_label
    assert verified[verified != ""].to_dict() == {3: "Dog", 900: "007"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sample_id,label\n1,007", "needs the columns verified_label and sample_id or id"),
        ("sample_id,verified_label\n1,", "is empty"),
        ("sample_id,verified_label\n1,Dog\n2000,Dog", "row 2: no sample has sample_id '2000'"),
        ("sample_id,id,verified_label\n1,=2,Dog", "no sample has sample_id '1' and id '=2'"),
        ("sample_id,verified_label\n1,Dog\n1,007", "two different verified labels"),
        ("sample_id,label,verified_label\n1,Dog,Dog", "it is of other labels"),
    ],
)
def test_a_checked_file_that_does_not_fit_is_refused(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        with_verified_labels(AUDIT, str(save(tmp_path / "checked.csv", content)))
