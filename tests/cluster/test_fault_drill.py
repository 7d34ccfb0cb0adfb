"""analysis/fault_drill.py, with few kills."""

import pytest

from analysis.fault_drill import Drill

pytestmark = pytest.mark.ray


def test_the_short_fault_drill(tmp_path):
    drill = Drill(tmp_path, kills=3, seed=0)
    drill.run(["grid"])
    assert drill.kills == {"worker": 1, "driver": 1, "cluster": 1} and drill.reads > 10
