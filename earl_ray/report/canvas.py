"""What all figures share: their size in print, a colour-blind safe look, and names that stay text."""

import io
import textwrap
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font

from earl_ray.report.formats import code_point

# In inches: one column of a two-column paper, and both.
COLUMN_WIDTH = 3.3
PAGE_WIDTH = 6.9
# In points, at that size.
FONT_SIZE = 9
SMALL_FONT_SIZE = 8
SMALLEST_FONT_SIZE = 7
# Both come with matplotlib. The first looks like a paper's Times, and goes into a PDF five times as fast as the
# second, which has the letters that the first lacks.
_FONTS = ("STIXGeneral", "DejaVu Sans")

# Okabe and Ito's palette, without its yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY_BLUE, BLACK = COLOURS
GREY = "#CCCCCC"
_MARKERS = "os^Dv<>PX*"
_STYLE = {
    "font.family": list(_FONTS),
    "font.size": FONT_SIZE,
    "axes.titlesize": SMALL_FONT_SIZE,
    "legend.fontsize": SMALL_FONT_SIZE,
    "xtick.labelsize": SMALL_FONT_SIZE,
    "ytick.labelsize": SMALL_FONT_SIZE,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "xtick.major.pad": 2,
    "ytick.major.pad": 2,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    # A fixed place spares measuring every tick for every title.
    "axes.titley": 1.0,
    "axes.titlepad": 3,
    "lines.linewidth": 1.1,
    "lines.markersize": 3,
    "legend.frameon": False,
    "legend.columnspacing": 1.0,
    "legend.handletextpad": 0.2,
    # Publishers refuse the default, Type 3 fonts.
    "pdf.fonttype": 42,
}
_DOTS_PER_INCH = 200
_PDF_IMAGE_DOTS_PER_INCH = 400
_UNBROKEN = "\N{NO-BREAK SPACE}"


def house_style() -> AbstractContextManager[None]:
    """Figures made inside this context have the report's look."""
    return matplotlib.style.context(["default", _STYLE])


def look(index: int) -> dict[str, Any]:
    """A line's colour and marker. No two of the first 70 are alike, and neighbours differ in both."""
    return {"color": COLOURS[index % len(COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def plain(text: str, width: int, lines: int = 1) -> str:
    """The text wrapped and cut to so many characters and lines, and never read as a formula."""
    text = "".join(each if _can_draw(each) else code_point(each) for each in " ".join(text.split()))
    # A line breaks at a comma where it can, so that a setting stays with its value.
    phrases = [phrase.replace(" ", _UNBROKEN) if len(phrase) < width else phrase for phrase in text.split(", ")]
    wrapped = textwrap.wrap(", ".join(phrases), width, break_on_hyphens=False)
    if len(wrapped) > lines:
        wrapped = textwrap.wrap(text, width, break_on_hyphens=False)
    # Names that are alike tend to differ at the end, so the cut is in the middle.
    if len(wrapped) > lines == 1:
        wrapped = [f"{text[: width // 2]}…{text[1 - width // 2 :]}"]
    elif len(wrapped) > lines:
        wrapped[lines - 1 :] = [f"…{text[1 - width :]}"]
    return "\n".join(wrapped).replace(_UNBROKEN, " ").replace("$", r"\$")


def as_png_and_pdf(figure: Figure) -> tuple[bytes, bytes]:
    """The contents of a figure's two files. The same figure always gives the same bytes."""
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=_DOTS_PER_INCH)
    figure.savefig(pdf, format="pdf", dpi=_PDF_IMAGE_DOTS_PER_INCH, metadata={"CreationDate": None})
    return png.getvalue(), pdf.getvalue()


def part_shown(shown: int, total: int, what: str) -> str:
    """A sentence for a caption if something was left out, and otherwise nothing."""
    return f" Shows {shown} of {total:,} {what}; --only chooses others." if shown < total else ""


@cache
def _can_draw(character: str) -> bool:
    return any(get_font(findfont(name)).get_char_index(ord(character)) for name in _FONTS)
