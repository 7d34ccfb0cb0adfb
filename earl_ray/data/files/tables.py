"""A CSV, TSV, JSON Lines or Parquet file as a table with plain column names."""

import json
import re
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from bs4 import UnicodeDammit

from earl_ray.data.files.place import Place

MAX_TEXT_BYTES = 2**30
MAX_ROWS = 10_000_000
MAX_COLUMNS = 10_000
SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson", ".json", ".parquet", ".pq")
_TITLE_ROWS = 50
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|average):?")
# Every cell is read as text, so that NA and 007 stay what they are. Padding lets a short row be named later.
_SEPARATED = """FROM read_csv(?, all_varchar = true, header = false, quote = '"', escape = '"', comment = '',
    null_padding = true, parallel = false, sample_size = -1{})"""
_JSON = """SELECT COLUMNS(*) ->> '$' FROM read_json(?, records = true, maximum_depth = 1, sample_size = -1,
    map_inference_threshold = -1, field_appearance_threshold = 0)"""


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, pa.ChunkedArray]  # by plain name
    rows: int
    # Columns of bytes stay in the file: their names there, by plain name.
    unread: dict[str, str] = field(default_factory=dict)
    # Hugging Face stores a label as a number, and the names beside the table.
    class_names: dict[str, list[str]] = field(default_factory=dict)
    # The columns that pandas saved its index in.
    index: tuple[str, ...] = ()
    # Only where the file is not Unicode, so that this is a guess.
    encoding: str | None = None

    def __contains__(self, column: str) -> bool:
        return column in self.columns or column in self.unread

    def where(self, row: int) -> str:
        """Rows count from 1, below the header and without empty ones."""
        return f"{self.name}, row {row + 1}"

    def texts(self, column: str) -> pa.ChunkedArray:
        """Trimmed, and empty where there is no value."""
        try:
            return pc.utf8_trim_whitespace(self.columns[column].cast(pa.large_string())).fill_null("")
        except (pa.ArrowException, KeyError):
            raise ValueError(f"{self.name}: the column {column} must hold one word or number in each row") from None

    def filled(self, column: str) -> pa.ChunkedArray:
        texts = self.texts(column)
        if (row := pc.index(texts, "").as_py()) >= 0:
            raise ValueError(f"{self.where(row)}: {column} is missing. Fill it in, or remove the row")
        return texts


def plain_name(column: str) -> str:
    return re.sub(r"[\s-]+|(?<=[a-z])(?=I[dD]$)", "_", column.strip()).casefold()


def is_table(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def read_table(place: Place, name: str, keys: Collection[str]) -> Table:
    """In a text file, the header is the row near the top that names one of the `keys`, or else the first."""
    try:
        if name.lower().endswith((".parquet", ".pq")):
            table = _read_parquet(place, name)
        elif is_table(name):
            text, encoding = _decoded(place, name)
            table = replace(_read_text(name, text, keys), encoding=None if encoding.startswith("utf") else encoding)
        else:
            raise ValueError(f"{name} is no CSV, TSV, JSON Lines or Parquet file. Save it as one of these")
    except pa.ArrowException:
        raise ValueError(f"{name} is not a whole Parquet file") from None
    _check_size(name, table.rows, len(table.columns))
    return table


def read_text(place: Place, name: str) -> str:
    return _decoded(place, name)[0]


def _decoded(place: Place, name: str) -> tuple[str, str]:
    decoded = UnicodeDammit(place.read(name, MAX_TEXT_BYTES), user_encodings=["utf-8", "windows-1252"])
    text, encoding = decoded.unicode_markup, decoded.original_encoding or "utf-8"
    # Beyond these the library guesses, and takes Japanese for Korean.
    is_known = encoding.startswith(("utf", "windows-1252")) and not decoded.contains_replacement_characters
    if text is None or "\0" in text or (text and not is_known):
        raise ValueError(f"{name} is not text in a known encoding, or holds a NUL character. Save it as UTF-8")
    # Files that were joined have a byte-order mark in the middle.
    return text.replace("\ufeff", ""), encoding


def _check_size(name: str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS:
        raise ValueError(f"{name} is over the limit of {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns")


def _by_plain_name(name: str, headers: list[str], columns: list[pa.ChunkedArray]) -> dict[str, pa.ChunkedArray]:
    named: dict[str, pa.ChunkedArray] = {}
    for position, (header, column) in enumerate(zip(headers, columns, strict=True)):
        key = plain_name(header) or f"unnamed:_{position}"
        if key in named:
            raise ValueError(f"{name} has two columns named {key}. Rename one")
        named[key] = column
    return named


def _read_parquet(place: Place, name: str) -> Table:
    with pq.ParquetFile(place.open(name)) as file:
        schema, rows = file.schema_arrow, file.metadata.num_rows
        _check_size(name, rows, len(schema))
        unread = {plain_name(column.name): column.name for column in schema if _holds_bytes(column.type)}
        index = tuple(plain_name(str(each)) for each in (schema.pandas_metadata or {}).get("index_columns", []))
        content = file.read([column for column in schema.names if column not in unread.values()])
    features = json.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    names = {plain_name(key): each["names"] for key, each in features.items() if "names" in each}
    return Table(name, _by_plain_name(name, content.column_names, content.columns), rows, unread, names, index)


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _read_text(name: str, text: str, keys: Collection[str]) -> Table:
    if not text.strip():
        raise ValueError(f"{name} is empty")
    text = re.sub(r"\r\n?", "\n", text)
    _check_size(name, text.count("\n") - _TITLE_ROWS, 0)
    if name.lower().endswith(("json", "jsonl")):
        content = _query(_JSON, text, f"{name} needs one JSON object on each line")
        return Table(name, _by_plain_name(name, content.column_names, content.columns), len(content))
    return _read_separated(name, text, keys)


def _separator(name: str, text: str, keys: Collection[str]) -> str | None:
    """The one beside a key in the header. DuckDB would take the commonest, which in free text is the comma."""
    for line in text.split("\n", _TITLE_ROWS)[:_TITLE_ROWS]:
        for separator in "\t;,|":
            cells = [plain for cell in line.split(separator) if (plain := plain_name(cell.strip(' "')))]
            if len(cells) > 1 and any(cell in keys for cell in cells):
                _check_size(name, 0, len(cells))
                return separator
    return None


def _read_separated(name: str, text: str, keys: Collection[str]) -> Table:
    separator = _separator(name, text, keys)
    fault = f"{name} has a row of over 2 MB, or a quotation mark out of place. Quote that cell and double the mark"
    content = _query(_SEPARATED.format(f", delim = '{separator}'" if separator else ""), text, fault)
    _check_size(name, 0, content.num_columns - 1)
    cells = [pc.utf8_trim_whitespace(column.fill_null("")) for column in content.columns]
    has_values = np.any([pc.not_equal(column, "").to_numpy() for column in cells], axis=0)
    cells = [column.filter(has_values) for column in cells]
    top = list(zip(*(column[:_TITLE_ROWS].to_pylist() for column in cells), strict=True))
    if not top:
        raise ValueError(f"{name} is empty")
    named = [number for number, row in enumerate(top) if any(plain_name(cell) in keys for cell in row)]
    # A title may be the same word as a column, but it does not fill the row.
    start = next((number for number in named if sum(map(bool, top[number])) > 1), named[0] if named else 0)
    headers, columns = list(top[start]), [column[start + 1 :] for column in cells]
    # Files that were joined repeat their header.
    differs = np.any([pc.not_equal(*pair).to_numpy() for pair in zip(columns, headers, strict=True)], axis=0)
    if not differs.all():
        columns = [column.filter(differs) for column in columns]
    while not headers[-1]:
        headers.pop()
        if (row := pc.index(pc.not_equal(columns.pop(), ""), True).as_py()) >= 0 and named:
            raise ValueError(
                f"{name}, row {row + 1} has more cells than the header ({', '.join(headers)[:60]}). "
                "Name every column, and quote a cell that holds a separator"
            )
    table = Table(name, _by_plain_name(name, headers, columns), len(columns[0]))
    _check_total(table)
    if separator == "\t" and '"' in text:
        _check_swallowed_rows(table)
    return table


def _check_total(table: Table) -> None:
    for column in table.columns.values() if table.rows else ():
        if word := column[-1].as_py():
            if _TOTAL.fullmatch(word) and pc.index(column, word).as_py() == table.rows - 1:
                raise ValueError(f"{table.where(table.rows - 1)} starts with {word!r}, so it is no sample. Remove it")
            return


def _check_swallowed_rows(table: Table) -> None:
    """Many TSV files quote nothing, and there a text that opens with a quotation mark runs on to the next one."""
    for column in table.columns.values():
        runs_on = pc.and_(pc.match_substring(column, "\t"), pc.match_substring(column, "\n"))
        if (row := pc.index(runs_on, True).as_py()) >= 0:
            raise ValueError(
                f"{table.where(row)}: a quotation mark opens a cell that takes in the rows below. "
                "Save the table as CSV or JSON Lines"
            )


def _query(query: str, text: str, fault: str) -> pa.Table:
    import duckdb

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config={**offline, "temp_directory": folder}) as db:
        path = Path(folder, "table")
        path.write_text(text, "utf-8")
        try:
            return db.sql(query, params=[str(path)]).to_arrow_table()
        except duckdb.Error as error:
            line = re.search(r"(?i)\bline:? (\d+)", str(error))
            raise ValueError(fault + (f" (near line {line[1]})" if line else "")) from None
