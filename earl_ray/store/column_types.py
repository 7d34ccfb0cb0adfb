"""The types of columns that the schema does not list: the settings of users' own parts, and later releases' columns.

Every number of an own setting is stored as float64, so that one method's integer and another's fraction can share a
column. Where types still disagree, the column is read as text, which can hold them all.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from earl_ray.errors import InputError
from earl_ray.store.schema import SCHEMAS, Row

# float64 holds every integer up to this exactly.
_LARGEST_EXACT_INTEGER = 2**53


def own_values(row: Row) -> Row:
    """The row's values that have no column in the schema of `trials`."""
    named = dict.fromkeys(_names_in(row.get("own_settings")))
    known = set(SCHEMAS["trials"].names)
    return {name: value for name, value in (named | row).items() if name not in known}


def own_columns(row: Row) -> pa.Schema:
    """The columns that the row needs beyond the schema of `trials`."""
    return pa.schema({name: _stored_type(value) for name, value in own_values(row).items()})


def own_setting_names(trials: pa.Table) -> set[str]:
    """Every name in the `own_settings` column."""
    return {name for listed in trials["own_settings"].unique().to_pylist() for name in _names_in(listed)}


def check_own_values(rows: Iterable[Row], declared: pa.Schema) -> None:
    """Refuse an own setting whose kind (number, text or boolean) differs between rows, or from its stored column."""
    earlier = {field.name: (_kind(field.type), "in the store") for field in declared if field.type != pa.null()}
    for row in rows:
        for name, value in own_values(row).items():
            if value is None:
                continue
            if isinstance(value, int) and abs(value) > _LARGEST_EXACT_INTEGER:
                raise InputError(f"{name}: {value} is too large to be stored exactly. Make the setting a string.")
            kind, place = _kind(_stored_type(value)), f"for {row['method']}"
            earlier_kind, earlier_place = earlier.setdefault(name, (kind, place))
            if kind != earlier_kind:
                raise InputError(
                    f"The setting {name} is {kind} {place}, but {earlier_kind} {earlier_place}, and a column holds "
                    "one kind of value. Rename the setting, or use separate stores."
                )


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """All the schemas' columns, each with a type that holds its values in all of them."""
    types: dict[str, pa.DataType] = {}
    for schema in schemas:
        for name, column_type in zip(schema.names, schema.types, strict=True):
            types[name] = _common_type(types.get(name, column_type), column_type)
    return pa.schema(types)


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with exactly these columns and types. A column that it lacks is null."""
    present = set(table.column_names)
    columns = [
        table[field.name].cast(field.type) if field.name in present else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.table(columns, schema=schema)


def concatenate(tables: Sequence[pa.Table]) -> pa.Table:
    """The rows of tables whose columns may differ."""
    schema = common_schema(table.schema for table in tables)
    return pa.concat_tables([conform(table, schema) for table in tables])


def _names_in(listed: str | None) -> list[str]:
    return [name.strip() for name in listed.split(",")] if listed else []


def _stored_type(value: Any) -> pa.DataType:
    if value is None:
        return pa.null()
    if isinstance(value, bool):
        return pa.bool_()
    return pa.string() if isinstance(value, str) else pa.float64()


def _is_number(column_type: pa.DataType) -> bool:
    return pa.types.is_integer(column_type) or pa.types.is_floating(column_type)


def _kind(column_type: pa.DataType) -> str:
    if _is_number(column_type):
        return "a number"
    return "true or false" if column_type == pa.bool_() else "text"


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if second in (first, pa.null()):
        return first
    if first == pa.null():
        return second
    return pa.float64() if _is_number(first) and _is_number(second) else pa.string()
