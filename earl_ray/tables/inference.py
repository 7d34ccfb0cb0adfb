"""Which columns of a user's table are inputs, and what each of them holds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from earl_ray.errors import InputError, suggestion
from earl_ray.files.pictures import is_picture
from earl_ray.plurals import listed
from earl_ray.settings.class_order import split_classes
from earl_ray.settings.data_options import COLUMN_SETTINGS, DataOptions
from earl_ray.settings.dataset_facts import Kind
from earl_ray.tables.categories import CategoryColumn
from earl_ray.tables.column import ImageColumn, TextColumn, ValueColumn, has_image
from earl_ray.tables.dates import DATE_NAME, DateColumn
from earl_ray.tables.numbers import FEW_VALUES, NumberColumn, is_typed_number
from earl_ray.tables.schema import Column, Schema
from earl_ray.tables.table import MISSING, UserTable, matches, plain_name
from earl_ray.tables.times import TimeColumn

# The kinds that are known by the form of their cells, in the order in which they are tried. Dates come first, because
# 31.01.2026 passes for a number with a unit.
_KINDS_BY_FORM = (DateColumn, TimeColumn, NumberColumn)
# These tell how a row is used, and are never inputs.
ROLES = ("label", "true_label", "split", "task")
IMAGE_NAMES = ("image", "img")
_TEXT_NAMES = ("text", "text_pair")
# What pandas calls an index that it saved without a name.
_SAVED_INDEX = re.compile(r"unnamed:_0(\.\d+)?|__index_level_\d+__")
# The whole numbers in a column of such a name measure nothing.
_ID_NAME = re.compile(r"(.*[_.])?id|id_.*")
_INDEX_NAME = re.compile(r"index|idx|level_\d+|unnamed:_.*|row_?(names?|number)")
# Another version of the label would give the answer away.
_LABEL = re.compile(r".*labels?|labels?[_.\d].*|ground_?truth|y_true")

# A column's kind is judged by at most this many cells, evenly spread.
_CELLS_JUDGED = 10_000
# Sentences have this many words on average. Scripts without spaces are known by this many bytes beyond ASCII.
_SENTENCE_WORDS = 3
_SENTENCE_BYTES = 16
# A column with at least this many cells, of which this share is distinct, names its rows.
_IDENTIFIER_CELLS = 20
_IDENTIFIER_SHARE = 0.9
# This many whole numbers that all differ and fill half of their range are serial numbers. Measurements would repeat.
_SERIAL_CELLS = 50
_IGNORED = "ignored"
_COPY = "a copy of the label"
_NAMES_ROWS = "an id, with another value in nearly every row"


class ColumnChoice(NamedTuple):
    """The columns that a model is to read, and why each of the others is left out."""

    schema: Schema
    left_out: dict[str, str]


class _Unusable(NamedTuple):
    reason: str


# By the name of a column.
Kinds = dict[str, type[Column] | _Unusable]


def named_columns(options: DataOptions, setting: str) -> list[str]:
    """The plain names that one of the `COLUMN_SETTINGS` lists."""
    value = getattr(options, setting)
    return [plain_name(name) for name in split_classes(value)] if value else []


def infer_schema(
    table: UserTable,
    options: DataOptions,
    label: str = "",
    rows: Sequence[np.ndarray] = (),
    labels: pa.ChunkedArray | None = None,
) -> ColumnChoice:
    """Find the inputs of a table. Raises ValueError if it has none.

    Args:
        table: The table, with or without its labels.
        options: What the user says of the columns, which overrides what they look like.
        label: The column of the labels.
        rows: Sets of rows, or else all. A column is judged by the first of them in which it has a value.
        labels: Each row's label as text, if the table has no column of them.
    """
    labels = table.texts(label) if label in table.columns else labels
    told = _told_kinds(table, label, options)
    rows = rows or [np.arange(table.rows)]
    found: Kinds = {
        name: told.get(name) or _kind_by_name(table, name, options) or _kind_by_content(table, name, labels, rows)
        for name in (*table.columns, *table.unread)
        if name != label and (name not in ROLES or name in told)
    }
    _settle_ids(found, table, labels, told, rows[0])
    _settle_texts(found, table, told, rows[-1])
    _settle_images(found, told)

    # By name, so that the order of the columns makes no difference. Texts keep the order that the user gave.
    usual_texts = [name for name in _TEXT_NAMES if found.get(name) is TextColumn]
    order = [*named_columns(options, "text_column"), *usual_texts, *sorted(found)]
    inputs = [
        kind.inferred(name, table) if issubclass(kind, ValueColumn) else kind(name)
        for name in dict.fromkeys(order)
        if not isinstance(kind := found[name], _Unusable)
    ]
    left_out = {name: kind.reason for name, kind in found.items() if isinstance(kind, _Unusable) and _is_content(name)}
    if not inputs:
        others = f" Left out: {with_reasons(left_out)}." if left_out else ""
        raise ValueError(
            f"{table.name} has no column with inputs.{others} Name one in categorical, text_column or image_column"
        )
    return ColumnChoice(Schema(tuple(inputs)).fitted(table), left_out)


def schema_for(table: UserTable, schema: Schema, kind: Kind, label: str = "") -> ColumnChoice:
    """How a model of this kind and schema reads a new table. Its images may be in a column of another name."""
    if kind == "images":
        schema = Schema((ImageColumn(_column_of_images(table, schema)),))
    if not schema:
        raise ValueError(f"it is a table, and the model reads {kind}")
    understood = {label, *ROLES, *schema.names}
    names = [name for name in (*table.columns, *table.unread) if name not in understood and _is_content(name)]
    return ColumnChoice(schema, dict.fromkeys(names, "not among the model's inputs"))


def with_new_columns(
    choice: ColumnChoice, table: UserTable, options: DataOptions, labels: pa.ChunkedArray | None, rows: np.ndarray
) -> ColumnChoice:
    """A model's columns, followed by those of the others that a new model would read from these training rows.

    Only numbers, categories, dates and times can be added.
    """
    told: Kinds = dict.fromkeys(named_columns(options, "ignore"), _Unusable(_IGNORED))
    found: Kinds = {
        name: told.get(name) or _kind_by_name(table, name, options) or _kind_by_content(table, name, labels, [rows])
        for name in sorted(choice.left_out)
    }
    _settle_ids(found, table, labels, told, rows, has_other_inputs=True)
    added, left_out = [], {}
    for name, kind in found.items():
        if isinstance(kind, _Unusable):
            left_out[name] = kind.reason
        elif not issubclass(kind, ValueColumn):
            left_out[name] = f"{kind.heading}, which only a new model can read"
        elif len(rows) < _SERIAL_CELLS:
            left_out[name] = f"new, and it takes {_SERIAL_CELLS} rows to tell whether it is an id"
        elif len(table.texts(name).take(rows).unique()) == 1:
            # It would only tell this batch from the earlier ones.
            left_out[name] = "new, and the same in every row"
        else:
            added.append(replace(kind.inferred(name, table), is_added=True))
    return ColumnChoice(Schema((*choice.schema, *added)), left_out)


def _column_of_images(table: UserTable, schema: Schema) -> str:
    for name in (*schema.names, *IMAGE_NAMES, *table.unread):
        if name in table:
            return name
    for name in table.columns:
        if _kind_by_content(table, name, None, [np.arange(table.rows)]) is ImageColumn:
            return name
    raise ValueError(f"{table.name} has no column image, nor another with the paths of images that are there")


def _is_content(name: str) -> bool:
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


def _told_kinds(table: UserTable, label: str, options: DataOptions) -> Kinds:
    meanings: tuple[type[Column] | _Unusable, ...] = (TextColumn, ImageColumn, CategoryColumn, _Unusable(_IGNORED))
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


def _kind_by_name(table: UserTable, name: str, options: DataOptions) -> type[Column] | _Unusable | None:
    if name in IMAGE_NAMES and not (options.image_column or options.text_column):
        return ImageColumn
    if name in _TEXT_NAMES and not options.text_column:
        return TextColumn
    if name == "id" or _SAVED_INDEX.fullmatch(name):
        return _Unusable("the name of a row")
    return _Unusable("named as a label") if _LABEL.fullmatch(name) else None


def _kind_by_content(
    table: UserTable, name: str, labels: pa.ChunkedArray | None, rows: Sequence[np.ndarray]
) -> type[Column] | _Unusable:
    if name in table.unread:
        return ImageColumn
    column = table.columns[name]
    if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
        return _Unusable("not one value in each row")
    if is_typed_number(column) and not DATE_NAME.fullmatch(name):
        is_empty = pc.all(column.is_null(nan_is_null=True).take(rows[-1])).as_py()
        return _Unusable("empty") if is_empty else NumberColumn

    judged, words = _filled_cells(table, name, rows)
    if not len(words):
        return _Unusable("empty")
    if suited := next((kind for kind in _KINDS_BY_FORM if kind.suits(name, column, words)), None):
        return suited
    if labels is not None and len(words) > _IDENTIFIER_CELLS:
        judged_labels = labels.take(judged).combine_chunks()
        if pc.utf8_lower(words).equals(pc.utf8_lower(judged_labels)):
            return _Unusable(_COPY)
    return CategoryColumn if pa.types.is_dictionary(column.type) else _kind_of_words(table, name, words)


def _filled_cells(table: UserTable, name: str, rows: Sequence[np.ndarray]) -> tuple[np.ndarray, pa.Array]:
    """Some of the column's values as text, and their rows, from the first of the sets of rows that has any."""
    texts = table.texts(name)
    for some in rows:
        # A sparse column may have no value among the spread cells, so then all are read.
        for judged in (some[:: max(1, len(some) // _CELLS_JUDGED)], some):
            words = texts.take(judged).combine_chunks()
            if (is_filled := ~matches(words, MISSING)).any():
                return judged[is_filled], words.filter(is_filled)
    return np.zeros(0, np.int64), pa.array([], pa.large_string())


def _kind_of_words(table: UserTable, name: str, words: pa.Array) -> type[Column] | _Unusable:
    if DATE_NAME.fullmatch(name) and matches(words, r"\d{4}").mean() >= 0.5:
        return _Unusable("dates in a form that is not known")
    # A table of measurements may name the photographs that they came from, without having them.
    paths = words.to_pylist()
    if all(map(is_picture, paths)) and any(has_image(table, path) for path in paths[:_IDENTIFIER_CELLS]):
        return ImageColumn
    distinct_share = len(words.unique()) / len(words)
    bytes_beyond_ascii = pc.mean(pc.subtract(pc.binary_length(words), pc.utf8_length(words))).as_py()
    is_long = _mean_words(words) >= _SENTENCE_WORDS or bytes_beyond_ascii >= _SENTENCE_BYTES
    if is_long and distinct_share > 0.5 and len(words.unique()) > FEW_VALUES:
        return TextColumn
    if len(words) >= _IDENTIFIER_CELLS and distinct_share > _IDENTIFIER_SHARE:
        return _Unusable(_NAMES_ROWS)
    return CategoryColumn


def _mean_words(texts: pa.Array | pa.ChunkedArray) -> float:
    return pc.mean(pc.count_substring(texts, " ")).as_py() + 1


def _settle_ids(
    found: Kinds,
    table: UserTable,
    labels: pa.ChunkedArray | None,
    told: Kinds,
    rows: np.ndarray,
    has_other_inputs: bool = False,
) -> None:
    """Leave out the columns whose values name rows. An id that recurs, as a shop's does, is a category."""
    serial = []
    for name, kind in found.items():
        if name in told or kind not in (NumberColumn, CategoryColumn):
            continue
        is_id, is_index = bool(_ID_NAME.fullmatch(name)), name in table.index or bool(_INDEX_NAME.fullmatch(name))
        if not (is_id or is_index):
            if kind is NumberColumn and _holds_serial_numbers(table, name, rows):
                serial.append(name)
            continue
        words = table.texts(name).take(rows).combine_chunks()
        words = words.filter(~matches(words, MISSING))
        if not len(words) or (kind is NumberColumn and not matches(words, r"^-?\d+(\.0+|(\.\d+)?e\+\d+)?$").all()):
            continue
        if len(words.unique()) > _IDENTIFIER_SHARE * len(words) or (is_index and _counts_up(words)):
            found[name] = _Unusable(_NAMES_ROWS)
        elif labels is not None and _pairs_with(table.texts(name).take(rows), labels.take(rows)):
            found[name] = _Unusable(_COPY)
        elif is_id:
            found[name] = CategoryColumn
    # A table's only inputs are meant as inputs.
    if has_other_inputs or any(name not in serial and not isinstance(kind, _Unusable) for name, kind in found.items()):
        found.update(dict.fromkeys(serial, _Unusable(_NAMES_ROWS)))


def _holds_serial_numbers(table: UserTable, name: str, rows: np.ndarray) -> bool:
    if len(rows) < _SERIAL_CELLS or pa.types.is_floating(table.columns[name].type):
        return False
    # The first cells rule out most columns quickly.
    for some in (rows[:_SERIAL_CELLS], rows):
        cells = table.columns[name].take(some)
        if cells.null_count or len(cells.unique()) < len(some):
            return False
        if not matches(cells.cast(pa.string()), r"^\d{1,18}$").all():
            return False
    return bool(np.ptp(cells.cast(pa.int64()).to_numpy()) < 2 * len(rows))


def _counts_up(words: pa.Array) -> bool:
    """Whether nearly every cell is one more than the last, as the index of tables that were joined is."""
    if not matches(words, r"^\d{1,18}$").all():
        return False
    return bool(np.mean(np.diff(words.cast(pa.int64()).to_numpy()) == 1) > _IDENTIFIER_SHARE)


def _pairs_with(words: pa.ChunkedArray, labels: pa.ChunkedArray) -> bool:
    """Whether each class has one of the values to itself."""
    pairs = pa.table({"word": words, "label": labels}).group_by(["word", "label"]).aggregate([])
    return 1 < len(pairs) == len(words.unique()) == len(labels.unique())


def _settle_texts(found: Kinds, table: UserTable, told: Kinds, rows: np.ndarray) -> None:
    """A table's only input is text even if its phrases are short or recur."""
    worded = [
        name for name, kind in found.items() if kind == _Unusable(_NAMES_ROWS) and _has_phrases(table, name, rows)
    ]
    inputs = [name for name, kind in found.items() if not isinstance(kind, _Unusable) and not _ID_NAME.fullmatch(name)]
    inputs = inputs or worded
    if len(inputs) != 1 or (name := inputs[0]) in told or found[name] not in (CategoryColumn, _Unusable(_NAMES_ROWS)):
        return
    if _has_phrases(table, name, rows):
        found[name] = TextColumn


def _has_phrases(table: UserTable, name: str, rows: np.ndarray) -> bool:
    if pa.types.is_dictionary(table.columns[name].type):
        return False
    return _mean_words(table.texts(name).take(rows[:_CELLS_JUDGED])) >= 2


def _settle_images(found: Kinds, told: Kinds) -> None:
    """A model of images reads one column, and nothing beside it."""
    images = [name for name, kind in found.items() if kind is ImageColumn]
    named = [name for name, kind in told.items() if kind in (TextColumn, CategoryColumn)]
    chosen = [name for name in images if name in told] or [name for name in images if name in IMAGE_NAMES][:1]
    if named and chosen:
        raise InputError(f"A model of the images in {chosen[0]} cannot read {named[0]} too. Ignore one of them.")
    # A column of images that was only found yields to the columns that are named as inputs.
    if not chosen and (named or found.get("text") is TextColumn):
        found.update(dict.fromkeys(images, _Unusable("images, beside other inputs")))
        return
    if len(chosen := chosen or images) > 1:
        raise ValueError(f"its columns {listed(chosen)} all hold images. Name one in image_column")
    for name, kind in found.items():
        if chosen and name != chosen[0] and not isinstance(kind, _Unusable):
            found[name] = _Unusable("beside images")
