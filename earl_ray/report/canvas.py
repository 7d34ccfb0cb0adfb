"""What all figures share: a colour-blind safe look, panels, and names that stay text."""

import io
import math
import textwrap
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font

from earl_ray.report.formats import code_point

# Okabe and Ito's palette, without its yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#CCCCCC"
MOST_PANELS = 24
_MARKERS = "os^Dv<>PX*"
_LOOK = {
    "font.size": 8.5,
    "axes.titlesize": 8.5,
    "figure.labelsize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    # A fixed place spares measuring every tick for every title.
    "axes.titley": 1.0,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "legend.frameon": False,
    "pdf.fonttype": 42,
}
_DOTS_PER_INCH = 150


def house_style() -> AbstractContextManager[None]:
    return matplotlib.style.context(["default", _LOOK])


def look(index: int) -> dict[str, Any]:
    """No two of the first 70 are alike, and neighbours differ in both colour and shape."""
    return {"color": COLOURS[index % len(COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def plain(text: str, width: int = 34, lines: int = 3) -> str:
    """Wrapped and cut to fit, and never read as a formula."""
    font = get_font(findfont("DejaVu Sans"))
    text = "".join(each if font.get_char_index(ord(each)) else code_point(each) for each in " ".join(text.split()))
    wrapped = textwrap.wrap(text, width, break_on_hyphens=False)
    if len(wrapped) > lines:
        # Names that are alike tend to differ at the end.
        wrapped[lines - 1 :] = [
            text[: width // 2] + "…" + text[1 - width // 2 :] if lines == 1 else "…" + text[1 - width :]
        ]
    return "\n".join(wrapped).replace("$", r"\$")


def panels(
    titles: Sequence[str], x: str, y: str, *, height: float | None = None, share: str = "xy"
) -> tuple[Figure, list[Axes]]:
    """A panel for each title. `height` is that of one, in inches."""
    rows = math.ceil(len(titles) / (3 if 4 < len(titles) < 10 else 5))
    columns = math.ceil(len(titles) / rows)
    width = {1: 5.4, 2: 3.9, 3: 3.0}.get(columns, 2.3)
    size = (columns * width + 0.8, rows * (height or 0.6 * width + 0.3) + 0.6)
    figure = Figure(figsize=size, layout="constrained")
    axes = list(figure.subplots(rows, columns, sharex="x" in share, sharey="y" in share, squeeze=False).flat)
    for index in range(len(titles), len(axes)):
        axes[index].remove()
        axes[index - columns].tick_params(labelbottom=True)
    for panel, title in zip(axes, titles, strict=False):
        panel.set_title(plain(title, int(12 * width)))
        panel.locator_params(nbins=5)
    (axes[0].set_xlabel if len(titles) == 1 else figure.supxlabel)(x)
    (axes[0].set_ylabel if len(titles) == 1 else figure.supylabel)(y)
    return figure, axes[: len(titles)]


def legend(figure: Figure, entries: dict[str, Any]) -> None:
    """Beside the panels, in room that is added for it."""
    handles: list[Artist] = list(entries.values())
    box = figure.legend(handles, [f" {plain(name, 30)}" for name in entries], loc="outside right upper")
    extent = box.get_window_extent()
    width, height = figure.get_size_inches()
    figure.set_size_inches(width + extent.width / figure.dpi, max(height, extent.height / figure.dpi + 0.3))


def as_png_and_pdf(figure: Figure) -> tuple[bytes, bytes]:
    png, pdf = io.BytesIO(), io.BytesIO()
    # Laid out once, where saving would do so for each format.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    figure.savefig(png, format="png", dpi=_DOTS_PER_INCH)
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return png.getvalue(), pdf.getvalue()


def part_shown(shown: int, total: int, what: str) -> str:
    return f" Shows {shown} of {total:,} {what}; --only chooses others." if shown < total else ""
