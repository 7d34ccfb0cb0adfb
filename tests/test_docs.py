"""The manual agrees with the code. The tutorials that need a cluster are followed in cluster/test_service.py."""

import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import earl_ray
from tests.support.docs import BLOCK, follow
from tests.support.trials import ROOT, SMALL

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("searches/**/*.md")]


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.slow
def test_the_reference_is_current_and_a_stale_page_is_named(tmp_path):
    shutil.copytree(ROOT / "docs/reference", tmp_path, dirs_exist_ok=True)
    (tmp_path / "columns.md").unlink()
    command = [sys.executable, "-m", "analysis.reference", "--check"]
    current = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    stale = subprocess.run([*command, "--folder", tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert current.returncode == 0, current.stdout + current.stderr
    assert stale.returncode == 1 and "Stale: columns.md." in stale.stdout


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert broken == []


@pytest.mark.slow
def test_the_tutorial_goes_from_a_noisy_table_to_an_updated_model(tmp_path):
    shutil.copytree(ROOT / "searches/own_data", tmp_path / "searches/own_data")
    printed = follow("docs/tutorials/noisy-table.md", tmp_path)
    assert int(re.search(r"Predictions that are right: (\d+)%", printed)[1]) >= 90
    top = pd.read_csv(tmp_path / "checked.csv").head(100)
    assert (top.label != top.verified_label).mean() > 0.9 and top.probability_wrong.mean() > 0.8
    truth = pd.read_csv(ROOT / "searches/own_data/machines.csv", index_col="id").true_label
    march = pd.read_csv(tmp_path / "predictions.csv")
    is_new_fault = march.id.map(truth) == "blocked filter"
    assert ((march.novelty > 1) == is_new_fault).mean() > 0.9


def test_the_loops_of_the_page_on_extending_keep_the_contract(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = BLOCK.findall((ROOT / "docs/extending.md").read_text())
    (tmp_path / "loops.py").write_text(next(text for lead, _, text in blocks if "`loops.py`" in lead))
    exec(blocks[-1][2], {})
    assert earl_ray.run(**SMALL, method="loops:on_a_share", share=0.8).share == 0.8
