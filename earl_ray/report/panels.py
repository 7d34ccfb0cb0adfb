"""A figure of equal panels that is as wide as a paper's column or page.

The layout is worked out here, because matplotlib's own measures every panel several times, which took a quarter of
a report's time. All lengths are in inches.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from earl_ray.report.canvas import COLUMN_WIDTH, FONT_SIZE, PAGE_WIDTH, SMALL_FONT_SIZE, plain

# More are too small to read on a page.
MOST_PANELS = 24
_PANELS_ACROSS = {COLUMN_WIDTH: 2, PAGE_WIDTH: 4}
# A panel's height as a share of its width, unless it is given.
_ASPECT = 0.7
_LEAST_HEIGHT = 1.05
_MARGIN = 0.04
_GAP = 0.12
_LINE_HEIGHT = 1.25 * FONT_SIZE / 72
_SMALL_LINE_HEIGHT = 1.25 * SMALL_FONT_SIZE / 72
# Of average text in the small font.
CHARACTERS_PER_INCH = 19
_MOST_TITLE_LINES = 4
_TICK_INTERVALS = 5
_TICK_STEPS = (1, 2, 5, 10)
# A legend entry's sample of its line takes the room of this many characters.
_LEGEND_HANDLE = 7
# The colour bar itself, and with its ticks and label.
_BAR_WIDTH = 0.08
_BAR_ROOM = 0.68


class Panels:
    """Draw into `axes`, which has a panel for each title, and then call `finish`.

    `share` names the axes whose scale all panels have in common. `width` is `COLUMN_WIDTH` or `PAGE_WIDTH`, and by
    default the narrower where there are at most four panels. `height` is that of one panel.
    """

    def __init__(
        self,
        titles: Sequence[str],
        x: str,
        y: str,
        *,
        share: str = "xy",
        width: float | None = None,
        height: float | None = None,
        across: int | None = None,
    ) -> None:
        self._titles, self._x, self._y, self._share, self._height = titles, x, y, share, height
        self._width = width or (COLUMN_WIDTH if len(titles) <= _PANELS_ACROSS[COLUMN_WIDTH] ** 2 else PAGE_WIDTH)
        # Three fit in one row even of a column, where two rows would leave a hole.
        across = across or (3 if len(titles) == 3 else _PANELS_ACROSS[self._width])
        self._rows = math.ceil(len(titles) / across)
        self._columns = math.ceil(len(titles) / self._rows)
        self._figure = Figure(figsize=(self._width, self._width))
        self._renderer = FigureCanvasAgg(self._figure).get_renderer()
        self.axes: list[Axes] = []
        for index in range(len(titles)):
            self.axes.append(self._add_panel(index))

    @property
    def rough_panel_width(self) -> float:
        """For deciding how much text fits, before the layout is known."""
        return self._width / self._columns

    def finish(
        self,
        heading: str,
        legend: Mapping[str, Any] | None = None,
        colour_bar: tuple[ScalarMappable, str] | None = None,
    ) -> Figure:
        """Lay out the figure. `heading` says which slice of the results it shows.

        A paper's figure has no title, so the heading becomes the figure's label, for its caption. So does the title
        of a lone panel.
        """
        figure = self._figure
        if len(self._titles) == 1:
            heading, self._titles = ", ".join(filter(None, [heading, self._titles[0]])), [""]
        figure.set_label(heading)
        left_ticks, bottom_ticks = self._room_for_ticks()
        left = _MARGIN + (_LINE_HEIGHT if self._y else 0) + left_ticks
        right = _BAR_ROOM if colour_bar else _GAP
        gap_across = _GAP + (0 if "y" in self._share else left_ticks)
        width = (self._width - left - right - gap_across * (self._columns - 1)) / self._columns
        height = self._height or max(_ASPECT * width, _LEAST_HEIGHT)

        title_room = self._set_titles(width + gap_across)
        gap_down = _GAP + title_room + (0 if "x" in self._share else bottom_ticks)
        legend_room = self._add_legend(legend) if legend else 0
        bottom = _MARGIN + legend_room + _LINE_HEIGHT + bottom_ticks
        all_rows = self._rows * height + (self._rows - 1) * gap_down
        # The highest tick label may reach above its panel.
        figure.set_figheight(bottom + all_rows + max(title_room, _SMALL_LINE_HEIGHT / 2) + _MARGIN)

        for index, panel in enumerate(self.axes):
            row, column = divmod(index, self._columns)
            up = bottom + (self._rows - 1 - row) * (height + gap_down)
            panel.set_position(self._box(left + column * (width + gap_across), up, width, height))
        middle = (left + self._width - right) / 2
        self._add_text(plain(self._x, 50), middle, _MARGIN + legend_room, va="bottom")
        self._add_text(plain(self._y, 50), _MARGIN, bottom + all_rows / 2, va="center", ha="left", rotation=90)
        if colour_bar:
            colours, label = colour_bar
            box = self._box(self._width - right + _GAP / 2, bottom, _BAR_WIDTH, all_rows)
            figure.colorbar(colours, cax=figure.add_axes(box.bounds), label=label)
        return figure

    def _add_panel(self, index: int) -> Axes:
        first = self.axes[0] if self.axes else None
        shared: dict[str, Any] = {f"share{axis}": first for axis in self._share}
        panel = self._figure.add_axes((0, 0, 1, 1), **shared)
        panel.locator_params(nbins=_TICK_INTERVALS, steps=_TICK_STEPS)
        # Ticks are most of what a panel costs to draw, and shared ones need stand only on the outside.
        is_lowest = index + self._columns >= len(self._titles)
        panel.xaxis.set_visible(is_lowest or "x" not in self._share)
        panel.yaxis.set_visible(index % self._columns == 0 or "y" not in self._share)
        # The figure has the axes' labels. A fixed place for the panel's empty ones spares measuring its ticks.
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_label_coords(0, 0)
        return panel

    def _room_for_ticks(self) -> tuple[float, float]:
        """How far the tick labels reach to the left of a panel, and below it."""
        with_y = self.axes[:1] if "y" in self._share else self.axes
        with_x = self.axes[-1:] if "x" in self._share else self.axes
        # The panels still fill the figure, so their edges are at zero.
        left = max(-self._extent(panel.yaxis).x0 for panel in with_y)
        bottom = max(-self._extent(panel.xaxis).y0 for panel in with_x)
        return left + _MARGIN, bottom + _MARGIN

    def _set_titles(self, width: float) -> float:
        """Returns the height of the tallest."""
        titles = [plain(title, int(CHARACTERS_PER_INCH * width), _MOST_TITLE_LINES) for title in self._titles]
        for panel, title in zip(self.axes, titles, strict=True):
            panel.set_title(title)
        return max(len(title.splitlines()) for title in titles) * _SMALL_LINE_HEIGHT

    def _add_legend(self, entries: Mapping[str, Any]) -> float:
        """It goes below the panels, in as many columns as fit. Returns its height."""
        room = int(CHARACTERS_PER_INCH * self._width)
        # After a space, since matplotlib hides a label that starts with an underscore.
        labels = [f" {plain(name, room - _LEGEND_HANDLE, lines=2)}" for name in entries]
        columns = max(1, room // (max(map(len, labels)) + _LEGEND_HANDLE))
        legend = self._figure.legend(list(entries.values()), labels, loc="lower center", ncols=columns, borderaxespad=0)
        return self._extent(legend).height

    def _add_text(self, text: str, x: float, y: float, ha: str = "center", **style: Any) -> None:
        self._figure.text(x / self._width, y / self._figure.get_figheight(), text, ha=ha, **style)

    def _extent(self, artist: Artist) -> Bbox:
        box = artist.get_tightbbox(self._renderer) or Bbox.from_bounds(0, 0, 0, 0)
        return box.transformed(self._figure.dpi_scale_trans.inverted())

    def _box(self, left: float, bottom: float, width: float, height: float) -> Bbox:
        """From inches to shares of the figure."""
        across, up = self._figure.get_size_inches()
        return Bbox.from_bounds(left / across, bottom / up, width / across, height / up)
