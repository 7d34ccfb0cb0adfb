"""What a store keeps of each search, and the folder from which a reviewer runs it again."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import earl_ray
from earl_ray.console import sweep as sweep_command
from earl_ray.results.merge import merge
from earl_ray.settings.search import read_search
from earl_ray.store.files import Files
from earl_ray.store.requests import read_requests
from earl_ray.store.schema import TrialResult
from earl_ray.sweeps.recording import _without_credentials
from tests.support.files import save
from tests.support.trials import ROOT
from tests.test_latest_code import DATASET, SEARCH, edit, sweeps  # noqa: F401
from tests.test_report import Page, files, lines, no_plots  # noqa: F401
from tests.test_report_cells import row, stored

pytestmark = pytest.mark.usefixtures("no_plots")
NASTY = "-$(touch hacked) `touch hacked` 'a\" *; touch hacked #"


def commands_of(folder, *arguments):
    """Run a copy of `reproduce/` in an empty folder, with an `earl-ray` that only notes its arguments."""
    tools = Path("tools").absolute()
    save(tools / "earl-ray", f"#!/bin/sh\nprintf '%s\\0' \"$@\" '' >> '{tools}/calls'\n").chmod(0o755)
    (tools / "calls").write_text("")
    copy = shutil.copytree(folder, Path("empty/reproduce").absolute(), dirs_exist_ok=True)
    path = {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run([copy / "run.sh", *arguments], cwd=copy.parent, env=path, capture_output=True, text=True)
    return done, [call.split("\0") for call in (tools / "calls").read_text().split("\0\0")[:-1]]


def trial_ids(store):
    return set(earl_ray.load(store).trials.trial_id)


def test_the_script_asks_for_the_same_trials_from_its_own_files(cli, sweeps, monkeypatch, tmp_path):  # noqa: F811
    search = save(Path("mine.yaml"), f"# My comment.\n{SEARCH}")
    edit(0)
    sweeps(search)
    edit(1)
    for options in ([], ["--set", "seed=2,3", "--set", "lr=0.123456789012345"], []):
        sweeps(search, *options)
    latest = set(earl_ray.load("store").only(code="latest").trials.trial_id)
    source = Path("mine.py").read_bytes()
    # The report takes nothing from the author's files.
    Path("mine.py").unlink(), search.unlink()
    assert cli("report", "store", "--only", "epochs=1", "--rename", "mine:method", "Ours")[0] == 0
    written = files(tmp_path / "store/report/reproduce")
    assert written.keys() == {"run.sh", "versions.txt", "1/mine.yaml", "1/mine.py", "2/mine.yaml", "2/mine.py"}
    assert written["1/mine.py"] == source and written["1/mine.yaml"].startswith(b"# My comment.")
    assert f"pandas=={pd.__version__}\n".encode() in written["versions.txt"]

    done, (*sweep_calls, report_call) = commands_of("store/report/reproduce")
    assert done.returncode == 0 and sweep_calls[0][:3] == ["sweep", "--store", f"{tmp_path}/empty/reproduce/results"]
    monkeypatch.chdir("empty/reproduce")
    for call in sweep_calls:
        sweeps(*call[3:])
    assert trial_ids("store") == latest and len(latest) == 4
    assert cli("report", "store", *report_call[2:])[0] == 0
    table = "store/report/tables/paper.md"
    assert lines(Path(table)) == lines(tmp_path / table) and lines(Path(table))[1][0] == "Ours"


def test_single_runs_become_a_search_and_data_is_asked_for(cli, tmp_path, monkeypatch):
    data = shutil.copy(ROOT / "searches/own_data/machines.csv", tmp_path / "my data.csv")
    for seed in (0, 1):
        earl_ray.run(store="store", data=data, ignore=["id", "true_label"], seed=seed)
    page = Page(earl_ray.write_report(earl_ray.load("store"), "out"))
    assert "for data/my data.csv" in page.text
    assert not any(str(tmp_path).encode() in content for content in files(tmp_path / "out/reproduce").values())
    done, calls = commands_of("out/reproduce")
    assert (done.returncode, calls) == (2, []) and "reproduce/data/my data.csv" in done.stderr
    save(tmp_path / "empty/reproduce/data/my data.csv", Path(data).read_text())
    done, calls = commands_of("out/reproduce", "elsewhere")
    assert calls[0] == ["sweep", "--store", f"{tmp_path}/empty/elsewhere", "1/runs.yaml"]
    assert "2 trials, 0 to run" in cli("sweep", "empty/reproduce/1/runs.yaml", "--store", "store", "--dry-run")[1]


def test_a_package_and_a_datasets_function_are_handed_on(cli, sweeps, tmp_path):  # noqa: F811
    save(Path("lab/__init__.py"), ""), save(Path("lab/data.py"), DATASET.format(shift=0))
    sweeps(save(Path("mine.yaml"), "settings: {dataset: 'lab.data:load'}\ntrack: [tensorboard]"))
    assert cli("report", "store")[0] == 0
    written = files(tmp_path / "store/report/reproduce/1")
    assert written.keys() == {"mine.yaml", "lab/__init__.py", "lab/data.py"} and b"track" not in written["mine.yaml"]


def test_users_text_stays_text_in_the_script(cli, sweeps, tmp_path):  # noqa: F811
    save(Path("mine.py"), "import earl_ray\ndef end(bench, task, random, *, note: str = 'a'): ...\n")
    Path("mine.py").write_text(Path("mine.py").read_text() + "method = earl_ray.recipe('finetune', end_task=end)\n")
    sweeps(save(Path("mine.yaml"), f"name: {json.dumps(NASTY)}\n{SEARCH}"), "--set", f"note={NASTY}\ntouch hacked")
    name = "A\n$(touch hacked)"
    assert cli("report", "store", f"--only=search={NASTY}", "--rename", "mine:method", name)[0] == 0
    done, (sweep, report) = commands_of("store/report/reproduce")
    assert done.returncode == 0 and not list(tmp_path.rglob("hacked"))
    assert sweep[3:] == [f"1/{NASTY}.yaml", f"--set=note={NASTY}\ntouch hacked"]
    assert report[3:] == [f"--only=search={NASTY}", "--rename", "mine:method", name]
    assert read_search(Path("empty/reproduce", sweep[3])).name == NASTY


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_kept_search_file_has_no_credentials_and_is_still_valid(tmp_path, encoding):
    in_values = 'grid: {data: ["s3://me:hunter2@b/x.csv", "s3://b/y.csv?secret_key=hunter2"], lr: [010, null]}\n'
    in_comment = "# --store s3://me:hunter2@b/results\nsettings: {lr: 0.1}\n"
    for text in (in_values, in_comment):
        (tmp_path / "s.yaml").write_bytes(kept := _without_credentials(text.encode(encoding)))
        assert "hunter2" not in kept.decode()
        search = read_search(tmp_path / "s.yaml")
        addresses = ["s3://b/x.csv", "s3://b/y.csv?secret_key=hidden"]
        assert search.settings == {"lr": 0.1} or search.grid == {"data": addresses, "lr": [10, None]}


def test_no_command_runs_code_from_a_store_or_writes_where_it_says(cli, sweeps, tmp_path, caplog):  # noqa: F811
    edit(1, comment=f"open({str(tmp_path / 'ran')!r}, 'w').close()\n")
    sweeps(save(Path("mine.yaml"), SEARCH))
    Path("ran").unlink(), Path("mine.py").unlink()
    assert cli("report", "store")[0] == cli("status", "store")[0] == 0
    trial = min(trial_ids("store"))
    assert "no module mine" in cli("run", "--from", "store", "--trial", trial)[1] and not Path("ran").exists()

    (request,) = Path("store/requests").glob("*.json")
    request.write_text(request.read_text().replace('"mine.py"', '"../../../escaped.py"'))
    assert cli("report", "store")[0] == 0 and "is damaged" in caplog.text
    assert not list(tmp_path.rglob("escaped.py")) and not Path("store/report/reproduce").exists()
    assert "lacks the search file or the source of 2 trials" in Page(Path("store/report/index.html")).text


def test_a_damaged_source_is_not_handed_on_and_the_next_sweep_mends_it(cli, sweeps):  # noqa: F811
    edit(1)
    sweeps(search := save(Path("mine.yaml"), SEARCH))
    next(path for path in Path("store/requests/files").iterdir() if b"recipe" in path.read_bytes()).write_text("cut")
    assert cli("report", "store")[0] == 0 and not Path("store/report/reproduce").exists()
    assert sweeps(search) == 0 and cli("report", "store")[0] == 0
    assert Path("store/report/reproduce/1/mine.py").read_text() == Path("mine.py").read_text()


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_git_commit_is_kept(cli, sweeps):  # noqa: F811
    def git(*arguments):
        command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    search = save(Path("mine.yaml"), SEARCH)
    edit(1)
    git("init"), sweeps(search)
    git("add", "mine.py"), git("commit", "-m", "First"), sweeps(search)
    edit(2), sweeps(search)
    commit = git("rev-parse", "HEAD")
    assert [request.git_commit for request in read_requests(Files("store"))] == [None, commit, f"{commit}-dirty"]
    assert cli("report", "store")[0] == 0 and f"{commit}-dirty" in Path("store/report/reproduce/run.sh").read_text()


def test_a_merged_store_has_the_same_latest_code_and_the_same_folder(cli, sweeps, tmp_path):  # noqa: F811
    for scale in (1, 0, 1):
        edit(scale)
        sweeps(save(Path("mine.yaml"), SEARCH))
    merge(earl_ray.load("store"), str(tmp_path / "merged"))
    assert earl_ray.load("merged").code == earl_ray.load("store").code
    assert cli("report", "store")[0] == cli("report", "merged")[0] == 0
    assert files(tmp_path / "merged/report/reproduce") == files(tmp_path / "store/report/reproduce") != {}


def test_a_study_that_was_stopped_is_handed_on_too(cli, monkeypatch):
    def run_plan(search, plan, backlog, store, display):
        (trial,) = plan.studies[0].final_trials({"lr": 0.1})
        store.commit(TrialResult(trial.row("finished", faa=50.0)), search.name)
        raise KeyboardInterrupt

    monkeypatch.setattr(sweep_command, "run_plan", run_plan)
    search = save(Path("mine.yaml"), "tune: {space: {lr: [0.1, 0.2]}}")
    assert cli("sweep", search, "--store", "store")[0] == 130 and cli("report", "store")[0] == 0
    assert Path("store/report/reproduce/1/mine.yaml").read_text() == search.read_text()


def test_a_store_without_requests_says_so(tmp_path):
    page = Page(earl_ray.write_report(stored(tmp_path / "store", [row()]), tmp_path / "out"))
    assert "lacks the search file" in page.text and not (tmp_path / "out/reproduce").exists()


def test_the_path_that_a_datasets_function_was_given_is_asked_for(cli, sweeps, tmp_path):  # noqa: F811
    source = DATASET.format(shift=0).replace("def load(*,", "def load(*, root: str = '',")
    save(Path("lab.py"), source), save(tmp_path / "alice/birds/a.txt", "")
    sweeps(save(Path("mine.yaml"), f"settings: {{dataset: 'lab:load', root: '{tmp_path}/alice/birds'}}"))
    assert cli("report", "store")[0] == 0
    written = files(tmp_path / "store/report/reproduce")
    assert not any(b"alice" in content for content in written.values())
    assert b"need data/birds" in written["run.sh"] and b"data/birds" in written["1/mine.yaml"]
