import sys

import pytest
from matplotlib.figure import Figure

from earl_ray.report.rendering import FigureRenderer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks")


def rendered(titles, processes):
    renderer = FigureRenderer(processes)
    for title in titles:
        figure = Figure(figsize=(1, 1))
        figure.suptitle(title)
        renderer.start(title, figure)
    return renderer.finish()


def test_figures_rendered_side_by_side_have_the_same_bytes():
    side_by_side = rendered("abcde", 2)
    assert side_by_side == rendered("abcde", 1) and len(set(side_by_side.values())) == 5


def test_a_figure_that_fails_in_a_fork_raises_in_the_caller():
    with pytest.raises(ValueError, match="no_such_symbol"):
        rendered(["a", r"$\no_such_symbol$"], 2)
