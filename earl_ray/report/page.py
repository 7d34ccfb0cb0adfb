"""The report as one page and the files beside it."""

import base64
import posixpath
from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import jinja2

from earl_ray.errors import InputError
from earl_ray.report.canvas import house_style
from earl_ray.report.contents import sections
from earl_ray.report.folder import INDEX, Folder
from earl_ray.report.formats import as_csv, as_latex, as_markdown
from earl_ray.report.measures import FAA, choose_measure
from earl_ray.report.names import Names
from earl_ray.report.parts import Plot, Section, Table
from earl_ray.report.rendering import FigureRenderer
from earl_ray.report.reproduce import Reproduction, report_options
from earl_ray.report.scores import Published
from earl_ray.results.grid import Grid
from earl_ray.results.load import Results
from earl_ray.results.paired import choose_baseline
from earl_ray.version import __version__

# A longer table starts folded.
_OPEN_ROWS = 80
# The page stays quick to open. A table's files have all its rows.
_MOST_ROWS = 500
# On the page, two figures of a column's width stand side by side.
_PIXELS_PER_INCH = 150


def write_report(
    results: Results,
    out: str | PathLike[str],
    *,
    measure: str = FAA.column,
    baseline: Mapping[str, Any] | None = None,
    published: Published | None = None,
    extra: Iterable[Section] = (),
    rename: Mapping[str, str] | None = None,
    processes: int = 1,
) -> Path:
    """Write the page with its tables, its figures and `reproduce/` into the folder `out`, and return the page's path.

    - `measure`: the column that the summary, the table for a paper, the differences and the figures are about.
    - `baseline`: what the other cells are compared with, such as `{"method": "er_ace"}`.
    - `published`: a function from a trial's row to a text, or None, to go beside that cell's FAA.
    - `extra`: sections of your own, which go last.
    - `rename`: your names for methods, settings or rows, such as `{"earl": "Ours", "earl, alpha=0": "Unfiltered"}`.
    - `processes`: how many figures to render at once. Above 1 the process forks, so use that only in a script on Linux.
    """
    folder = Folder(fspath(out))
    grid = Grid(results)
    chosen = choose_measure(grid, measure)
    built_in = sections(grid, Names(grid, rename), chosen, choose_baseline(grid, baseline), published)
    reproduction = Reproduction(grid, report_options(results.chosen, chosen.column, baseline or {}, rename or {}))
    built_in.append(Section("Reproducing", reproduction.parts()))
    files = dict(reproduction.files)
    renderer = FigureRenderer(processes)
    with house_style():
        rendered = [
            (each.title, [_render(part, files, renderer) for part in each.parts]) for each in [*built_in, *extra]
        ]
        figures = renderer.finish()
    for name, contents in figures.items():
        files.update(zip(_figure_files(name), contents, strict=True))
    images = {name: base64.b64encode(png).decode() for name, (png, _) in figures.items()}
    shown = [(title, parts) for title, parts in rendered if parts]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("earl_ray.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # Only the stores' last names, since a report is made to be passed on.
    title = ", ".join(posixpath.basename(store.address.partition("?")[0].rstrip("/")) for store in results.stores)
    page = environment.get_template("page.html").render(
        title=title, sections=shown, images=images, open_rows=_OPEN_ROWS, most_rows=_MOST_ROWS, version=__version__
    )
    folder.replace_report({**files, INDEX: page.encode(errors="replace")})
    return folder.path / INDEX


def _render(part: str | Table | Plot, files: dict[str, bytes], renderer: FigureRenderer) -> dict[str, Any]:
    """Add a part's files, and return what the template shows of it. A figure's stay empty until it is rendered."""
    if isinstance(part, str):
        return {"paragraph": part}
    shown: dict[str, Any] = {"title": part.title, "note": part.note}
    if isinstance(part, Table):
        texts = {"md": as_markdown(part), "csv": as_csv(part), "tex": as_latex(part)}
        own = {f"tables/{part.name}.{suffix}": text.encode(errors="replace") for suffix, text in texts.items()}
        shown |= {"table": part, "links": dict(zip(("Markdown", "CSV", "LaTeX"), own, strict=True))}
    else:
        renderer.start(part.name, part.figure)
        own = dict.fromkeys(_figure_files(part.name), b"")
        shown |= {
            "note": ". ".join(filter(None, [str(part.figure.get_label()), part.note])),
            "image": part.name,
            "width": round(part.figure.get_figwidth() * _PIXELS_PER_INCH),
            "links": dict(zip(("PNG", "PDF"), own, strict=True)),
        }
    if own.keys() & files.keys():
        raise InputError(f"Two parts of the report are named {part.name}. Give yours another name.")
    files |= own
    return shown


def _figure_files(name: str) -> tuple[str, str]:
    return f"figures/{name}.png", f"figures/{name}.pdf"
