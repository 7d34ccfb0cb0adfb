"""The papers' own results, for the trials that follow their protocols exactly."""

import csv
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from earl_ray.report.scores import Published
from earl_ray.results.columns import stored_value
from earl_ray.results.load import Results
from earl_ray.settings.dataset_facts import VIT
from earl_ray.settings.resolve import resolve
from earl_ray.settings.search import parse_settings, read_search
from earl_ray.settings.trial import BUILT_IN_SETTINGS, DIVIDING_SCENARIOS, PATH_SETTINGS, Settings
from earl_ray.store.schema import Row

# A wheel carries a copy of the checkout's folder.
_IN_WHEEL = Path(__file__).parent / "paper"
FOLDER = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[2] / "searches" / "paper"

# Of the datasets that have a value to show. `data` may name a part of one, and no setting tells.
TRAINING_SIZES = {"cifar10": 50_000, "cifar100": 50_000, "animal10n": 50_000, "isic": 3_310, "mnist": 60_000}
# Copies of CIFAR-100N name its column differently, so its share of wrong labels stands for `noise_column`.
_HUMAN_NOISE_RATE = 0.402
_VIT_IMAGE_SIZE = 224
# The prefixes of their files, in the order in which they are quoted.
_PAPERS = ("earl", "aer", "der")
_NO_PART_OF_A_PROTOCOL = (
    "interpolation",
    "seed",
    "workers",
    "precision",
    "save_model",
    "diagnostics",
    "noise_column",
    *PATH_SETTINGS,
)


class Value(NamedTuple):
    """A cell of a paper's table, with its numbers as printed."""

    source: str
    settings: Settings
    faa: str
    sd: str
    ff: str
    # Why it goes beside no trial. Empty where the paper establishes the protocol.
    withheld: str

    @property
    def text(self) -> str:
        """In the form of the report's own entries: FAA ± sd (FF)."""
        return self.faa + (f" ± {self.sd}" if self.sd else "") + (f" ({self.ff})" if self.ff else "")


def paper_values(results: Results) -> Published:
    """The `published` of `write_report` that quotes the papers."""

    def published(row: Row) -> str | None:
        if row.get("dataset") not in TRAINING_SIZES:
            return None
        values = _by_protocol().get(_protocol(row))
        return _quoted(values) if values and _has_official_data(row, results) else None

    return published


def read_values(path: Path) -> Iterator[Value]:
    """A row's settings go on top of the fixed ones of the search beside it."""
    fixed = read_search(path.with_suffix(".yaml")).settings
    for line in csv.DictReader(path.read_text(encoding="utf-8").splitlines()):
        given = parse_settings(
            {name: text for name, text in line.items() if name in BUILT_IN_SETTINGS and text}, path.parent
        )
        texts = (line.get(name, "") for name in ("faa", "sd", "ff", "withheld"))
        yield Value(line["source"], resolve(fixed | given), *texts)


@cache
def _by_protocol() -> dict[tuple[Any, ...], list[Value]]:
    found: dict[tuple[Any, ...], list[Value]] = {}
    for path in (path for paper in _PAPERS for path in sorted(FOLDER.glob(f"{paper}_*.csv"))):
        for value in read_values(path):
            if not value.withheld:
                found.setdefault(_protocol(value.settings.flat()), []).append(value)
    return found


def _protocol(row: Mapping[str, Any]) -> tuple[Any, ...]:
    settings = {name: stored_value(row, name) for name in BUILT_IN_SETTINGS if name not in _NO_PART_OF_A_PROTOCOL}
    # A trial reads this from the model's config, which a report may not have.
    if settings["backbone"] == VIT and settings["image_size"] is None:
        settings["image_size"] = _VIT_IMAGE_SIZE
    if settings["noise_rate"] == 0:
        settings |= {"noise": "none", "noise_rate": None}
    return tuple(settings.values())


def _has_official_data(row: Row, results: Results) -> bool:
    if row["noise"] == "human" and round(row.get("realised_noise_rate") or 0, 4) != _HUMAN_NOISE_RATE:
        return False
    showings = 1 if stored_value(row, "scenario") in DIVIDING_SCENARIOS else row["tasks"]
    trained_on = results.details("tasks", [row["trial_id"]]).samples.sum()
    return bool(trained_on == showings * TRAINING_SIZES[row["dataset"]])


def _quoted(values: list[Value]) -> str:
    """Tables that agree in FAA share an entry, in the fullest form that one of them prints."""
    agreeing: dict[float, list[Value]] = {}
    for value in values:
        agreeing.setdefault(float(value.faa), []).append(value)
    return "; ".join(
        f"{max((each.text for each in group), key=len)} [{', '.join(each.source for each in group)}]"
        for group in agreeing.values()
    )
