"""What methods, settings and cells are called in tables and figures."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from earl_ray.errors import InputError, suggestion
from earl_ray.results.columns import TUNED, own_settings, used_value
from earl_ray.results.declared import DATASET_TITLES, EARL_PARTS, base_of, has_earl_parts, lacks_earl_parts
from earl_ray.results.grid import Grid
from earl_ray.results.summary import Cell
from earl_ray.results.words import shown

# As their papers write them. Any other value keeps the name that is typed.
_PROPER_NAMES = {
    "method": {
        "earl": "EARL",
        "earl_plus": "EARL+",
        "er_ace": "ER-ACE",
        "er": "ER",
        "derpp": "DER++",
        "earl_derpp": "DER++ with EARL",
        "der": "DER",
        "icarl": "iCaRL",
        "bic": "BiC",
        "gem": "GEM",
        "agem": "A-GEM",
        "lwf": "LwF",
        "ewc": "Online EWC",
        "si": "SI",
        "ncm": "NCM",
        "finetune": "Fine-tuning",
        "joint": "Joint",
        "second_split": "Second split",
        "gdumb": "GDumb",
        "puridiver": "PuriDivER",
        "puridiver_me": "PuriDivER.ME",
        "idividemix": "iDivideMix",
        "spr": "SPR",
        "cnll": "CNLL",
        "cltr": "CLTR",
        "co2l": "Co2L",
        "slda": "SLDA",
        "ridge": "Ridge",
        "l2p": "L2P",
        "coda_prompt": "CODA-Prompt",
        "slca": "SLCA",
        "earl_l2p": "L2P with EARL",
        "earl_coda_prompt": "CODA-Prompt with EARL",
        "earl_slca": "SLCA with EARL",
        TUNED: "Tuned method",
    },
    "dataset": DATASET_TITLES,
    "noise": {"instance": "instance-dependent", "open_set": "open-set"},
    "backbone": {
        "mlp": "MLP",
        "convnet": "ConvNet",
        "resnet18": "ResNet-18",
        "resnet34": "ResNet-34",
        "timm:vit_base_patch16_224.augreg2_in21k_ft_in1k": "ViT-B/16",
    },
}
_ALPHA = "\N{GREEK SMALL LETTER ALPHA}"
# Any other built-in setting is written with spaces for its underscores.
_SETTING_WORDS = {
    "lr_schedule": "schedule",
    "open_set_share": "open-set share",
    "lr": "learning rate",
    "alpha": _ALPHA,
    "train_per_class": "samples per class",
}
# Their values need no name before them.
_SELF_EXPLAINING = ("method", "dataset", "backbone", "tuning")
# A figure names these where they are the same in every cell.
_HEADLINE = ("dataset", "scenario", "first_task_classes", "imbalance", "blur", "noise", "noise_rate", "buffer_size")
_GO_WITHOUT_SAYING = (("scenario", "classes"), ("first_task_classes", "none"), ("imbalance", "none"), ("blur", 0))


class RowName(NamedTuple):
    """A user's name for the cells of a method that have these values, which are held as they are typed."""

    values: dict[str, str]
    name: str


class Names:
    """The names in one report. `given` maps a setting, a value such as a method, or a row to the user's own name.

    A row is a method with some of its settings, as in `earl, amnesia=false`.
    """

    def __init__(self, grid: Grid, given: Mapping[str, str] | None = None) -> None:
        self._grid = grid
        self._given = dict(given or {})
        rows = [self._row_name(old, new) for old, new in self._given.items() if "=" in old]
        # The most specific name wins, and the user's before the report's own.
        self._rows = [*sorted(rows, key=lambda row: -len(row.values)), *self._earl_rows()]
        self._own_settings = own_settings(grid.results.rows)
        self._constants = grid.constants()
        self._check_given()

    def setting(self, name: str) -> str:
        """A setting's name inside a sentence."""
        if name in self._given:
            return self._given[name]
        return _SETTING_WORDS.get(name, name if name in self._own_settings else name.replace("_", " "))

    def heading(self, name: str) -> str:
        """A setting's name at the head of a column or along an axis."""
        words = self.setting(name)
        keeps_case = name in self._given or name == "alpha" or name in self._own_settings
        return words if keeps_case else words[0].upper() + words[1:]

    def value(self, name: str, value: Any) -> str:
        """A setting's value on its own."""
        if isinstance(value, bool):
            return "on" if value else "off"
        if isinstance(value, str) and value in self._given:
            return self._given[value]
        return _PROPER_NAMES.get(name, {}).get(value, shown(value))

    def describe(self, settings: Mapping[str, Any]) -> str:
        """The values that are used, as in "EARL, noise rate 0.4"."""
        method, others = self.method_and_others(settings)
        phrases = [self._phrase(name, value) for name, value in others.items() if value is not None]
        return ", ".join(dict.fromkeys([method, *phrases] if method else phrases))

    def title(self, settings: Mapping[str, Any]) -> str:
        """As `describe`, for the head of a column or a panel. A name that the user typed keeps its case."""
        text = self.describe(settings)
        for name in settings:
            if text.startswith(words := self.setting(name)):
                return self.heading(name) + text.removeprefix(words)
        return text[0].upper() + text[1:] if re.match(r"[a-z-]+ noise\b", text) else text

    def method_and_others(self, settings: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        """The name of the method or of its renamed row, and the settings that this name does not stand for."""
        for row in self._rows:
            if _has_values(settings, row.values):
                return row.name, {name: value for name, value in settings.items() if name not in row.values}
        method = self.value("method", settings["method"]) if "method" in settings else ""
        return method, {name: value for name, value in settings.items() if name != "method"}

    def cell(self, cell: Cell, axes: Iterable[str]) -> str:
        """A cell by those of these axes that say something about it."""
        axes = list(axes)
        # A renamed row may name a setting that the method does not vary.
        renamed = [row.values for row in self._rows if row.values.keys() <= set(axes)]
        named = next((values for values in renamed if _has_values(cell.settings, values)), {})
        telling = self._grid.telling_axes(cell, axes)
        return self.describe({name: cell.settings[name] for name in axes if name in telling or name in named})

    def remarks(self, cell: Cell, block: list[Cell]) -> list[str]:
        """What a reader must know beside a cell's figure: which method a study chose, and any budget of its own."""
        row = cell.rows[0]
        remarks = [self.value("method", row["method"])] if cell.settings["method"] == TUNED else []
        for name in self._grid.departures(cell, block):
            setting, value = self.setting(name), used_value(row, name)
            remarks.append(f"no {setting}" if value is None else f"{setting} {self.value(name, value)}")
        return remarks

    def slice(self, fixed: Mapping[str, Any]) -> str:
        """Which part of the results a figure shows: the values that it fixes, after those that all cells share."""
        shared = [*_HEADLINE, *(name for name in self._grid.results.chosen if name != "method")]
        constants = {name: self._constants[name] for name in shared if name in self._constants}
        unusual = {name: value for name, value in constants.items() if (name, value) not in _GO_WITHOUT_SAYING}
        return self.title(unusual | dict(fixed))

    def _phrase(self, name: str, value: Any) -> str:
        setting, text = self.setting(name), self.value(name, value)
        if name in _SELF_EXPLAINING and (value != TUNED or name in ("method", "tuning")):
            return text
        if name in ("noise", "noise_rate") and isinstance(value, str):
            return "no noise" if value == "none" else f"{text} noise"
        if name == "code":
            return f"{text} code"
        return f"{setting} = {text}" if len(setting) == 1 else f"{setting} {text}"

    def _earl_rows(self) -> Iterator[RowName]:
        """For a method that runs with all of EARL's parts and with none, names such as "ER with EARL" and "ER".

        One axis tells those cells apart, so without this their names would show only one of the three parts.
        """
        parts = [name for name in EARL_PARTS if name in self._grid.variant]
        for (method,), cells in self._grid.blocks(["method"]).items():
            having = [cell for cell in cells if has_earl_parts(cell.rows[0])]
            lacking = [cell for cell in cells if lacks_earl_parts(cell.rows[0])]
            is_two_forms = all(len({cell.key(parts) for cell in form}) == 1 for form in (having, lacking))
            if parts and base_of(method) == method and is_two_forms and len(having) + len(lacking) == len(cells):
                name = self.value("method", method)
                for cell, called in ((having[0], f"{name} with EARL"), (lacking[0], name)):
                    yield RowName({axis: shown(cell.settings[axis]) for axis in ("method", *parts)}, called)

    def _row_name(self, old: str, new: str) -> RowName:
        method, *assignments = (part.strip() for part in old.split(","))
        values = {"method": method}
        for assignment in assignments:
            name, _, text = assignment.partition("=")
            values[name.strip()] = text.strip()
        variants = ({name: cell.settings[name] for name in self._grid.variant} for cell in self._grid.cells)
        if not any(_has_values(variant, values) for variant in variants):
            rows = {self._grid.label(cell, self._grid.variant) for cell in self._grid.cells}
            raise InputError(f"rename: the tables have no row {old}. {suggestion(old, sorted(rows))}")
        return RowName(values, new)

    def _check_given(self) -> None:
        if not self._given:
            return
        grid = self._grid
        values = [*(value for axis in grid.axes for value in grid.values(axis)), *self._constants.values()]
        values += [cell.rows[0]["method"] for cell in grid.cells]
        known = {*grid.axes, *grid.off_axis, *(value for value in values if isinstance(value, str))}
        for old, new in self._given.items():
            if "=" not in old and old not in known:
                raise InputError(f"rename: the report has no name {old}. {suggestion(old, sorted(known))}")
            if not new.strip():
                raise InputError(f"rename: the new name of {old} is empty.")
        seen: dict[str, str] = {}
        for cell in grid.cells:
            name, typed = self.cell(cell, grid.variant), grid.label(cell, grid.variant)
            if seen.setdefault(name, typed) != typed:
                raise InputError(f"rename: {seen[name]} and {typed} would both be called {name}.")


def _has_values(settings: Mapping[str, Any], typed: Mapping[str, str]) -> bool:
    return all(name in settings and shown(settings[name]) == text for name, text in typed.items())
