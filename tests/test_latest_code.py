"""Which revision of a user's code is the latest, and which edits make a new one."""

from pathlib import Path

import pandas as pd
import pytest

import earl_ray
from earl_ray.console import sweep
from earl_ray.results.choice import choose_trial
from earl_ray.settings.usercode import UserCode
from earl_ray.store.schema import TrialResult
from earl_ray.sweeps import recording
from tests.support.files import save
from tests.test_report import Page, no_plots  # noqa: F401
from tests.test_report_cells import row, stored

METHOD = """
import earl_ray

def loss(logits, labels):
    return {scale} * logits.log_softmax(1).gather(1, labels[:, None])[:, 0].neg()

method = earl_ray.recipe("finetune", stream_loss=loss)
"""
DATASET = """
import numpy as np

def load(*, size: int = 40):
    pair = np.random.default_rng(0).normal({shift}, size=(size, 3)), np.arange(size) % 4
    return pair, pair
"""
SEARCH = "settings: {method: 'mine:method', epochs: 1, train_per_class: 10}\ngrid: {seed: [0, 1]}\n"

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture
def sweeps(cli, monkeypatch):
    """Run `earl-ray sweep` on `store` without Ray or training. New trials get the given FAA, and are counted."""

    def run(search_file, *options, faa=50.0):
        trained = []

        def run_plan(search, plan, backlog, store, display):
            trained.extend(backlog.trials)
            for trial in backlog.trials:
                store.commit(TrialResult(trial.row("finished", faa=faa)), search.name)
            for trial in plan.trials:
                store.link(search.name, trial.id, None)
            return plan.trials

        monkeypatch.setattr(sweep, "run_plan", run_plan)
        monkeypatch.setattr(sweep, "guessing_remarks", lambda *arguments: [])
        # These trials have no details, which a repair would take for damage.
        monkeypatch.setattr(sweep.Store, "repair", lambda store: [])
        status, printed = cli("sweep", search_file, "--store", "store", *options)
        assert status == 0, printed
        return len(trained)

    return run


def edit(scale, comment=""):
    save(Path("mine.py"), comment + METHOD.format(scale=scale))


def reported(cli, *options):
    status, printed = cli("report", "store", *options)
    assert status == 0, printed
    return pd.read_csv("store/report/tables/cells.csv").faa.tolist()


def test_a_reverted_edit_leaves_the_abandoned_code_out(cli, sweeps, caplog):
    search = save(Path("mine.yaml"), SEARCH)
    for scale, faa, trials in [(1, 80, 2), (0, 20, 2), (1, 0, 0)]:
        edit(scale)
        assert sweeps(search, faa=faa) == trials
    assert reported(cli, "--only", "code=current,latest") == [80] and reported(cli, "--only", "code=older") == [20]
    assert reported(cli) == [80]
    remark = "Left out: 2 trials of mine:method"
    assert remark in Page(Path("store/report/index.html")).text and remark in cli("report", "store")[1]
    assert remark in Path("store/report/tables/faa.tex").read_text()
    results = earl_ray.load("store")
    assert len(results.trials) == 4 and results.only(code="older").trials.faa.tolist() == [20, 20]
    assert earl_ray.summarise(results).faa.tolist() == [80] and remark in caplog.text
    assert choose_trial(results.only(seed=0), None)["faa"] == 80
    with pytest.raises(earl_ray.InputError, match="The store has: latest, older"):
        results.only(code="new")
    # A dry run asks for nothing.
    edit(0)
    assert cli("sweep", search, "--store", "store", "--dry-run")[0] == 0 and reported(cli) == [80]


def test_each_search_has_its_own_latest_code(cli, sweeps):
    for name, scale, faa in [("first", 1, 80), ("second", 2, 70)]:
        edit(scale)
        sweeps(save(Path(f"{name}.yaml"), SEARCH), faa=faa)
    assert reported(cli) == [70] and reported(cli, "--only", "search=first") == [80]
    assert reported(cli, "--only", "code=latest", "--only", "search=first") == [80]


def test_a_dataset_is_replaced_only_by_other_content_for_the_same_settings(cli, sweeps):
    search = save(Path("mine.yaml"), "settings: {dataset: 'mine:load'}")
    for shift, size, faa in [(0, 40, 80), (0, 60, 70), (1, 40, 20), (0, 40, 0)]:
        save(Path("mine.py"), DATASET.format(shift=shift))
        sweeps(search, "--set", f"size={size}", faa=faa)
    assert reported(cli) == [80, 70] and reported(cli, "--only", "code=older") == [20]


def test_corrections_do_not_make_a_dataset_an_older_one(cli, sweeps):
    save(Path("mine.py"), DATASET.format(shift=0)), save(Path("fixed.csv"), "sample_id,verified_label\n0,1\n")
    search = save(Path("mine.yaml"), "settings: {dataset: 'mine:load'}")
    sweeps(search, faa=80)
    sweeps(search, "--set", "corrections=fixed.csv", faa=70)
    assert sorted(earl_ray.summarise(earl_ray.load("store")).faa) == [70, 80]


def test_a_single_run_asks_for_its_code_too(cli):
    given = {"method": "mine:method", "epochs": 1, "train_per_class": 10, "store": "store"}
    trial_ids = []
    for scale in (1, 0, 1):
        edit(scale)
        trial_ids.append(earl_ray.run(**given).trial_id)
    assert earl_ray.load("store").only(code="latest").trials.trial_id.tolist() == trial_ids[:1] == trial_ids[2:]


def test_an_upgrade_alone_leaves_no_built_in_method_out(tmp_path):
    rows = [row(columns={"method_revision": "0"}), row("er", {"method_revision": "0"}, faa=30)]
    rows.append(row("er", {"method_revision": str(earl_ray.recipe("er").revision)}, faa=40))
    assert earl_ray.summarise(stored(tmp_path, rows)).faa.tolist() == [50, 40]


@pytest.mark.parametrize(
    ("other", "is_same"),
    [
        ("# Why.\r\n\r\nx = f( 1,\r\n  '# a' )  # And how.\r\n", True),
        ("\ufeffx = f(1, '# a')", True),
        ("x = f(1, '# b')", False),
        ("x = f(1.0, '# a')", False),
        ("x = f(True, '# a')", False),
        ("x = f((1, '# a'))", False),
        ("x = f(1)('# a')", False),
    ],
)
def test_only_an_edit_of_the_code_itself_is_a_new_revision(other, is_same):
    first, second = (UserCode("method", "m:x", {"m.py": text.encode()}) for text in ('x = f(1, "# a")\n', other))
    assert (first.revision == second.revision) == is_same


def test_a_revision_is_the_same_in_every_release_and_python():
    source = b"def f(a, /, *, b: int = 2):\n    return {**a, 'b': f'{b:>3}'}\n"
    assert UserCode("method", "m:f", {"m.py": source}).revision == "e27419a9d05853f2ef6a"


def test_trials_under_a_former_revision_are_known_also_after_a_changed_comment(cli, sweeps, monkeypatch):
    search = save(Path("mine.yaml"), SEARCH)
    edit(1)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(UserCode, "revision", property(lambda code: code.text_digest))
        earlier_release.setattr(recording, "write_request", lambda *arguments: None)
        assert sweeps(search, faa=80) == 2
    assert sweeps(search) == 0
    edit(1, comment="# Now with a comment.\n")
    assert sweeps(search) == 0 and reported(cli) == [80]
    edit(2)
    assert sweeps(search, faa=60) == 2 and reported(cli) == [60]
