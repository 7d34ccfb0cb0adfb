"""A search: fixed settings, a grid and cases, from a file and from `--set`."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from earl_ray.errors import InputError, suggestion
from earl_ray.settings.declarations import Setting
from earl_ray.settings.sections import Resources, mapping, parse_section
from earl_ray.settings.trial import BUILT_IN_SETTINGS, COMMON_SETTINGS, PATH_SETTINGS
from earl_ray.settings.tuning import Tuning, parse_tuning
from earl_ray.settings.values import parse_own_value, parse_value, plain_key, unknown_setting
from earl_ray.settings.yamlfile import parse_yaml, read_search_file

# Planning holds every trial in memory.
MAX_TRIALS = 100_000
_SECTIONS = ("name", "settings", "grid", "cases", "tune", "resources", "track")
_TRACKERS = ("tensorboard", "mlflow", "wandb")

Values = dict[str, Any]


@dataclass(frozen=True)
class Search:
    """What a search file says. The settings that parts own stay as they were typed until `checked` reads them."""

    name: str
    settings: Values = field(default_factory=dict)
    grid: dict[str, list[Any]] = field(default_factory=dict)
    cases: list[Values] = field(default_factory=lambda: [{}])
    resources: Resources = field(default_factory=lambda: Resources(cpus=None, gpus=None))
    tuning: Tuning | None = None
    # Where its file is.
    folder: Path = Path()
    # The trackers that get the trials' curves.
    track: tuple[str, ...] = ()
    # For the store: the content of its file, and what --set has replaced since.
    text: bytes = b""
    overrides: dict[str, list[Any]] = field(default_factory=dict)

    def overridden(self, axes: Mapping[str, list[Any]]) -> "Search":
        """The search with these settings replaced, wherever it gave them."""

        def without(values: Values) -> Values:
            return {name: value for name, value in values.items() if name not in axes}

        cases = [without(case) for case in self.cases]
        tuning = self.tuning and self.tuning.without(axes)
        grid = {**self.grid, **axes}
        overrides = {**self.overrides, **axes}
        return replace(
            self, settings=without(self.settings), grid=grid, cases=cases, tuning=tuning, overrides=overrides
        )

    def values_of(self, name: str) -> list[Any]:
        """Every value that the search lists for a setting, in any section."""
        fixed = [values.get(name) for values in (self.settings, *self.cases)]
        listed = [*fixed, *self.grid.get(name, []), *(self.tuning.values_of(name) if self.tuning else [])]
        return [value for value in dict.fromkeys(listed) if value is not None]

    def checked(self, known: Mapping[str, Setting]) -> "Search":
        """The search with every value typed. `known` holds the built-in settings and those of the user's parts."""

        def declared(name: str) -> Setting:
            if name not in known:
                raise unknown_setting(name, known)
            return known[name]

        def typed(name: str, raw: Any) -> Any:
            setting = declared(name)
            return raw if raw is None or name in COMMON_SETTINGS else parse_own_value(setting, raw)

        def all_typed(values: Values) -> Values:
            return {name: typed(name, raw) for name, raw in values.items()}

        return replace(
            self,
            settings=all_typed(self.settings),
            cases=[all_typed(case) for case in self.cases],
            grid={name: list(dict.fromkeys(typed(name, raw) for raw in axis)) for name, axis in self.grid.items()},
            tuning=self.tuning and self.tuning.checked(declared),
        )

    def combinations(self) -> list[Values]:
        """The settings given for each case and grid point, in the order written."""
        sizes = {"cases": len(self.cases), **{name: len(axis) for name, axis in self.grid.items()}}
        count = math.prod(sizes.values())
        if self.tuning:
            count += count // sizes.get("seed", 1) * self.tuning.budget.trials
        if count > MAX_TRIALS:
            axes = " x ".join(f"{size} {name}" for name, size in sizes.items() if size > 1)
            raise InputError(f"grid: {axes} makes {count:,} trials, over the limit of {MAX_TRIALS:,}. Shorten an axis.")
        return [
            {**self.settings, **case, **dict(zip(self.grid, point, strict=True))}
            for case in self.cases
            for point in itertools.product(*self.grid.values())
        ]


def read_search(path: Path) -> Search:
    """Read a search file. An error names the file."""
    try:
        text = read_search_file(path)
        return replace(_parse_search(parse_yaml(text), path), text=text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_settings(raw: Mapping[Any, Any], base: Path) -> Values:
    """Read a mapping of settings. A relative path is taken from `base`."""
    return {(name := plain_key(key)): parse_value(name, value, base) for key, value in raw.items()}


def parse_overrides(assignments: Sequence[str]) -> dict[str, list[Any]]:
    """Read `KEY=VALUE[,VALUE...]` arguments."""
    axes: dict[str, list[Any]] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment}: write KEY=VALUE, as in --set lr=0.1.")
        name = plain_key(key)
        if name in axes:
            raise InputError(f"--set {name} is repeated. For several values, write --set {name}=A,B.")
        if name not in PATH_SETTINGS:
            text = text.strip().removeprefix("[").removesuffix("]")
        words = [word.strip() for word in text.split(",")]
        axes[name] = _parse_axis(name, [None if word == "null" else word for word in words], Path.cwd())
    return axes


def _parse_search(document: Any, path: Path) -> Search:
    if not isinstance(document, dict):
        raise InputError("A search file needs settings: or grid:, each with indented lines of KEY: VALUE.")
    sections = {plain_key(key): value for key, value in document.items()}
    for key in sections:
        if key not in _SECTIONS:
            hint = "Indent it under settings or grid." if key in BUILT_IN_SETTINGS else suggestion(key, _SECTIONS)
            raise InputError(f"{key[:100]} is not a section of a search file. {hint}")

    base = path.absolute().parent
    settings = parse_settings(mapping("settings", sections.get("settings")), base)
    grid = {
        (name := plain_key(key)): _parse_axis(name, axis, base)
        for key, axis in mapping("grid", sections.get("grid")).items()
    }
    cases = _parse_cases(sections.get("cases"), base)
    tuning = parse_tuning(sections["tune"], base) if "tune" in sections else None
    _check_given_once(settings, grid, cases, tuning)
    resources = parse_section(Resources, "resources", sections.get("resources"))
    track = _parse_track(sections.get("track"))
    return Search(_parse_name(sections.get("name"), path), settings, grid, cases, resources, tuning, base, track)


def _check_given_once(settings: Values, grid: Values, cases: list[Values], tuning: Tuning | None) -> None:
    """A case may override a fixed setting. Any other overlap leaves one of the two without effect."""
    section_of = dict.fromkeys(set().union(*cases), "cases") | dict.fromkeys(settings, "settings")
    for section, names in (("grid", grid), ("tune", tuning.names if tuning else [])):
        for name in names:
            if section_of.setdefault(name, section) != section:
                raise InputError(f"{name} is under both {section_of[name]} and {section}. Keep one of them.")


def _parse_axis(name: str, raw: Any, base: Path) -> list[Any]:
    if raw is None or raw == []:
        raise InputError(f"grid: the axis {name} is empty. List at least one value, or remove it.")
    return list(dict.fromkeys(parse_value(name, value, base) for value in (raw if isinstance(raw, list) else [raw])))


def _parse_cases(raw: Any, base: Path) -> list[Values]:
    if raw is None:
        return [{}]
    if not isinstance(raw, list) or not raw:
        raise InputError("cases must list at least one case, such as - {backbone: mlp, lr: 0.1}.")
    return [parse_settings(mapping("Each of the cases", case), base) for case in raw]


def _parse_track(raw: Any) -> tuple[str, ...]:
    listed = [] if raw is None else raw if isinstance(raw, list) else [raw]
    if not all(isinstance(name, str) for name in listed):
        raise InputError("track must list trackers by name, as in track: [tensorboard, mlflow, wandb].")
    names = tuple(dict.fromkeys(map(plain_key, listed)))
    for name in names:
        if name not in _TRACKERS:
            raise InputError(f"track: {name[:100]} is not a tracker. {suggestion(name, _TRACKERS)}")
    return names


def _parse_name(raw: Any, path: Path) -> str:
    name = path.stem if raw is None else raw
    # The name becomes a folder under results/.
    if not isinstance(name, str) or not re.fullmatch(r"(?!\.)[^/\\\x00-\x1f]+", name) or len(name.encode()) > 200:
        raise InputError("name must be usable as a folder name: up to 200 bytes, no slash and no leading dot.")
    return name
