"""The fault drill, with few kills."""

import re
import subprocess
import sys

import pytest

from tests.support.trials import ROOT

pytestmark = pytest.mark.ray


def test_the_short_fault_drill():
    command = [sys.executable, "-m", "analysis.fault_drill", "--kills=5", "--cases", "grid", "merge"]
    drill = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    summary = r"Passed: 5 kills \(1 worker, 1 driver, 1 cluster, 2 merge\), \d+ checkpoints, [1-9]\d* reads"
    assert drill.returncode == 0 and re.search(summary, drill.stdout), drill.stdout + drill.stderr
