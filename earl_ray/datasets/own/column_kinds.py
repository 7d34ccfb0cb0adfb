"""Which columns of a user's table are inputs, and what each of them holds."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from earl_ray.datasets.classes import listed
from earl_ray.errors import InputError, suggestion
from earl_ray.files.pictures import is_picture
from earl_ray.settings.class_order import split_classes
from earl_ray.settings.columns import COLUMN_SETTINGS, Column, ColumnKind, DataOptions
from earl_ray.tables.dates import DATE, is_day_first, is_typed_date, seconds_of_serials
from earl_ray.tables.numbers import MISSING, is_typed_number, matches, number_likeness
from earl_ray.tables.reading import FileTable, plain_name

# These tell how a row is used, and are never inputs.
ROLES = ("label", "true_label", "split", "task")
IMAGE_NAMES = ("image", "img")
_TEXT_NAMES = ("text", "text_pair")
# Ids, and what pandas and R call an index that they saved.
_ID = re.compile(r"(.*[_.])?id|id_.*|index|idx|level_\d+|__index_level_\d+__|unnamed:_.*|row_?(names?|number)")
# Another version of the label would give the answer away.
_LABEL = re.compile(r".*labels?|labels?[_.\d].*|ground_?truth|y_true")
_DATE_NAME = re.compile(r"(.*[_.])?(date|date_?time|time_?stamp)|date_.*|.*ed_?at")

# A column's kind is judged by at most this many cells, evenly spread.
_CELLS_JUDGED = 10_000
# Words among numbers are slips, to be refused by row, up to this many or this share of the cells.
_STRAY_WORDS = 2
_STRAY_SHARE = 0.05
# So few distinct values are categories even if most are numbers, as in 1, 2, 3 and "more".
_FEW_VALUES = 12
# Sentences have this many words on average. Scripts without spaces are known by this many bytes beyond ASCII.
_SENTENCE_WORDS = 3
_SENTENCE_BYTES = 16
# A column with at least this many cells, of which this share is distinct, names its rows.
_IDENTIFIER_CELLS = 20
_IDENTIFIER_SHARE = 0.9
_IGNORED = "ignored"
_NAMES_ROWS = "another value in nearly every row"


class ColumnChoice(NamedTuple):
    """The columns that a model is to read, and why each of the others is left out."""

    inputs: list[Column]
    left_out: dict[str, str]


class _Unusable(NamedTuple):
    reason: str


# By the name of a column.
Kinds = dict[str, ColumnKind | _Unusable]


def named_columns(options: DataOptions, setting: str) -> list[str]:
    """The plain names that one of the `COLUMN_SETTINGS` lists."""
    value = getattr(options, setting)
    return [plain_name(name) for name in split_classes(value)] if value else []


def choose_columns(
    table: FileTable, label: str, options: DataOptions, rows: list[np.ndarray], exists: Callable[[str], bool]
) -> ColumnChoice:
    """Find the inputs of a table. Raises ValueError if it has none.

    Args:
        table: The table, with or without its labels.
        label: The column of the labels.
        options: What the user says of the columns, which overrides what they look like.
        rows: Sets of rows. A column is judged by the first of them in which it has a value.
        exists: Says whether there is an image at a path.
    """
    told = _told_kinds(table, label, options)
    found: Kinds = {
        name: told.get(name)
        or _kind_by_name(table, name, options)
        or _kind_by_content(table, name, label, rows, exists)
        for name in (*table.columns, *table.unread)
        if name != label and (name not in ROLES or name in told)
    }
    _settle_texts(found, table, told)
    _settle_images(found, told)

    # By name, so that the order of the columns makes no difference. Texts keep the order that the user gave.
    usual_texts = [name for name in _TEXT_NAMES if found.get(name) == "text"]
    order = [*named_columns(options, "text_column"), *usual_texts, *sorted(found)]
    inputs = [
        Column(name, kind, is_day_first(table, name) if kind == "date" else None)
        for name in dict.fromkeys(order)
        if not isinstance(kind := found[name], _Unusable)
    ]
    left_out = {
        name: kind.reason for name, kind in found.items() if isinstance(kind, _Unusable) and _is_content(table, name)
    }
    if not inputs:
        others = f" Left out: {with_reasons(left_out)}." if left_out else ""
        raise ValueError(
            f"{table.name} has no column with inputs.{others} Name one in categorical, text_column or image_column"
        )
    return ColumnChoice(inputs, left_out)


def unread_columns(table: FileTable, label: str, inputs: Sequence[Column]) -> dict[str, str]:
    """The columns of a new table that a model with these inputs leaves out, as in `ColumnChoice`."""
    understood = {label, *ROLES, *(column.name for column in inputs)}
    names = [name for name in (*table.columns, *table.unread) if name not in understood and _is_content(table, name)]
    return dict.fromkeys(names, "not among the model's inputs")


def image_column(table: FileTable, known: Sequence[Column], exists: Callable[[str], bool]) -> Column:
    """The column of a new table that has the images for a model: its own, or else the one that looks like it."""
    for name in (*(column.name for column in known), *IMAGE_NAMES, *table.unread):
        if name in table:
            return Column(name, "image")
    rows = [np.arange(table.rows)]
    for name in table.columns:
        if _kind_by_content(table, name, "", rows, exists) == "image":
            return Column(name, "image")
    raise ValueError(f"{table.name} has no column image, nor another with the paths of images that are there")


def _is_content(table: FileTable, name: str) -> bool:
    """Whether it is worth a remark that the column is no input. `id` names the rows, as a saved index does."""
    return name not in ("id", "unnamed:_0", "__index_level_0__")


def with_reasons(left_out: dict[str, str]) -> str:
    """Every column that is left out, grouped by the reason."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in left_out.items():
        by_reason.setdefault(reason, []).append(name)
    return ", ".join(f"{', '.join(names)} ({reason})" for reason, names in by_reason.items())


def omission_warning(left_out: Mapping[str, str]) -> str | None:
    """A sentence on the columns that are left out unasked, if there are any."""
    unasked = {name: reason for name, reason in left_out.items() if reason != _IGNORED}
    return f"These columns are no inputs: {with_reasons(unasked)}." if unasked else None


def _told_kinds(table: FileTable, label: str, options: DataOptions) -> Kinds:
    meanings: tuple[ColumnKind | _Unusable, ...] = ("text", "image", "category", _Unusable(_IGNORED))
    told: Kinds = {}
    for setting, meaning in zip(COLUMN_SETTINGS, meanings, strict=True):
        for name in named_columns(options, setting):
            if name not in table:
                hint = suggestion(name, [*table.columns, *table.unread])
                raise InputError(f"{setting}: {table.name} has no column {name}. {hint}")
            if name == label or (name == "true_label" and setting != "ignore"):
                raise InputError(f"{setting}: {name} holds labels. Name other columns.")
            if told.setdefault(name, meaning) != meaning:
                raise InputError(f"{setting}: another setting names the column {name} too. Keep one of them.")
    return told


def _kind_by_name(table: FileTable, name: str, options: DataOptions) -> ColumnKind | _Unusable | None:
    if name in IMAGE_NAMES and not (options.image_column or options.text_column):
        return "image"
    if name in _TEXT_NAMES and not options.text_column:
        return "text"
    if name in table.index or _ID.fullmatch(name):
        return _Unusable("named as an id")
    return _Unusable("named as a label") if _LABEL.fullmatch(name) else None


def _kind_by_content(
    table: FileTable, name: str, label: str, rows: list[np.ndarray], exists: Callable[[str], bool]
) -> ColumnKind | _Unusable:
    if name in table.unread:
        return "image"
    column = table.columns[name]
    if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
        return _Unusable("not one value in each row")
    if is_typed_number(column) and not _DATE_NAME.fullmatch(name):
        is_empty = pc.all(column.is_null(nan_is_null=True).take(rows[-1])).as_py()
        return _Unusable("empty") if is_empty else "number"

    judged, words = _filled_cells(table, name, rows)
    if not len(words):
        return _Unusable("empty")
    # Before the numbers, because 31.01.2026 passes for one with a unit.
    if is_typed_date(column) or _holds_dates(words):
        return "date"
    is_declared_category = pa.types.is_dictionary(column.type)
    if not is_declared_category and _holds_numbers(words):
        return "date" if _DATE_NAME.fullmatch(name) and _holds_serial_dates(words) else "number"
    if label in table.columns and len(words) > _IDENTIFIER_CELLS:
        labels = table.columns[label].take(judged).cast(pa.large_string()).combine_chunks()
        if pc.utf8_lower(words).equals(pc.utf8_lower(labels)):
            return _Unusable("a copy of the label")
    return "category" if is_declared_category else _kind_of_words(name, words, exists)


def _filled_cells(table: FileTable, name: str, rows: list[np.ndarray]) -> tuple[np.ndarray, pa.Array]:
    """Some of the column's values as text, and their rows, from the first of the sets of rows that has any."""
    texts = table.texts(name)
    for some in rows:
        # A sparse column may have no value among the spread cells, so then all are read.
        for judged in (some[:: max(1, len(some) // _CELLS_JUDGED)], some):
            words = texts.take(judged).combine_chunks()
            if (is_filled := ~matches(words, MISSING)).any():
                return judged[is_filled], words.filter(is_filled)
    return np.zeros(0, np.int64), pa.array([], pa.large_string())


def _holds_dates(words: pa.Array) -> bool:
    # The whole pattern takes long to compile, and a column of numbers has no need of it.
    return bool(matches(words, r"[ ./-].*[ ./-]").any() and matches(words, DATE).mean() >= 0.5)


def _holds_numbers(words: pa.Array) -> bool:
    """Whether the column is meant as numbers. A word or a unit in such a column is refused when it is read."""
    is_bare, has_number = number_likeness(words)
    if has_number.mean() < 0.5:
        return False
    if np.count_nonzero(~is_bare) <= max(_STRAY_WORDS, _STRAY_SHARE * len(words)):
        return True
    # Many different words beside numbers are codes, as on tickets. A few are placeholders in a measurement.
    return len(words.unique()) > _FEW_VALUES and len(words.filter(~has_number).unique()) <= _FEW_VALUES


def _holds_serial_dates(words: pa.Array) -> bool:
    if not matches(words, r"^\d+([.,]\d+)?(e\+\d+)?$").all():
        return False
    numbers = pc.replace_substring(words, ",", ".").cast(pa.float64()).to_numpy()
    return not np.isnan(seconds_of_serials(numbers)).any()


def _kind_of_words(name: str, words: pa.Array, exists: Callable[[str], bool]) -> ColumnKind | _Unusable:
    if _DATE_NAME.fullmatch(name) and matches(words, r"\d{4}").mean() >= 0.5:
        return _Unusable("dates in a form that is not known")
    # A table of measurements may name the photographs that they came from, without having them.
    if all(map(is_picture, paths := words.to_pylist())) and any(map(exists, paths[:_IDENTIFIER_CELLS])):
        return "image"
    distinct_share = len(words.unique()) / len(words)
    bytes_beyond_ascii = pc.mean(pc.subtract(pc.binary_length(words), pc.utf8_length(words))).as_py()
    is_long = _mean_words(words) >= _SENTENCE_WORDS or bytes_beyond_ascii >= _SENTENCE_BYTES
    if is_long and distinct_share > 0.5 and len(words.unique()) > _FEW_VALUES:
        return "text"
    if len(words) >= _IDENTIFIER_CELLS and distinct_share > _IDENTIFIER_SHARE:
        return _Unusable(_NAMES_ROWS)
    return "category"


def _mean_words(texts: pa.Array | pa.ChunkedArray) -> float:
    return pc.mean(pc.count_substring(texts, " ")).as_py() + 1


def _settle_texts(found: Kinds, table: FileTable, told: Kinds) -> None:
    """A table's only input is text even if its phrases are short or recur."""
    inputs = [name for name, kind in found.items() if not isinstance(kind, _Unusable)]
    inputs = inputs or [name for name, kind in found.items() if kind == _Unusable(_NAMES_ROWS)]
    if len(inputs) != 1 or (name := inputs[0]) in told or found[name] not in ("category", _Unusable(_NAMES_ROWS)):
        return
    texts = table.texts(name)[:_CELLS_JUDGED]
    if not pa.types.is_dictionary(table.columns[name].type) and _mean_words(texts) >= 2:
        found[name] = "text"


def _settle_images(found: Kinds, told: Kinds) -> None:
    """A model of images reads one column, and nothing beside it."""
    images = [name for name, kind in found.items() if kind == "image"]
    named = [name for name, kind in told.items() if kind in ("text", "category")]
    chosen = [name for name in images if name in told] or [name for name in images if name in IMAGE_NAMES][:1]
    if named and chosen:
        raise InputError(f"A model of the images in {chosen[0]} cannot read {named[0]} too. Ignore one of them.")
    # A column of images that was only found yields to the columns that are named as inputs.
    if not chosen and (named or found.get("text") == "text"):
        found.update(dict.fromkeys(images, _Unusable("images, beside other inputs")))
        return
    if len(chosen := chosen or images) > 1:
        raise ValueError(f"its columns {listed(chosen)} all hold images. Name one in image_column")
    for name, kind in found.items():
        if chosen and name != chosen[0] and not isinstance(kind, _Unusable):
            found[name] = _Unusable("beside images")
