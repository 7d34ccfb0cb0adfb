"""A CSV, TSV, JSON Lines, Parquet or Excel file as a table with plain column names."""

import json
import re
import tempfile
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from earl_ray.files.directory import Directory
from earl_ray.tables.long_rows import CSV_ROWS, JSON_STRINGS, TooLong, whole_parts
from earl_ray.tables.table import UserTable, check_size, matches, plain_name, plain_names, with_number_type
from earl_ray.tables.workbooks import read_sheets

MAX_TEXT_BYTES = 2**30
SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson", ".json", ".parquet", ".pq", ".xlsx")
# DuckDB's limits, in bytes.
_LONGEST_ROW = 2_000_000
_LONGEST_OBJECT = 2**24
# The header is looked for among this many rows.
_TITLE_ROWS = 50
# DuckDB skips blank lines, so each gets this mark for a while. Decoding has removed it from the text itself.
_BLANK_LINE = "\ufeff"
# How a spreadsheet's last row starts if it sums up the others.
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|average):?")
# What a row of units has for a column without one, and what a rule under the header consists of.
_DASHES = re.compile(r"[\[(]?[-\u2013\u2014]+[\])]?")
_NUMBER = r"^[+-]?[\d.,]+$"
# Every cell is read as text, so that NA and 007 stay what they are. Padding lets a short row be named later.
_SEPARATED = """FROM read_csv(?, all_varchar = true, header = false, quote = '"', escape = '"', comment = '',
    null_padding = true, parallel = false, sample_size = -1{})"""
# Each key of any line becomes a column of text, and a second one that says which cells are numbers.
_JSON = """SELECT COLUMNS(*) ->> '$', json_type(COLUMNS(*)) IN ('DOUBLE', 'BIGINT', 'UBIGINT')
    FROM read_json(?, records = true, maximum_depth = 1, sample_size = -1,
    map_inference_threshold = -1, field_appearance_threshold = 0)"""

# Whether a word is known as a value of a column. It takes the column's plain name, and then the word.
IsKnown = Callable[[str, str], bool]


def is_table(name: str) -> bool:
    """Whether the file's name is that of a table."""
    return name.lower().endswith(SUFFIXES)


def read_table(directory: Directory, name: str, keys: Collection[str], is_known: IsKnown | None = None) -> UserTable:
    """Read a file. The header is the row near the top that names one of the `keys`, or else the first row.

    A spreadsheet's row of units is refused. So is a last row that starts with a word such as Total, unless that word
    `is_known`.
    """
    is_parquet = name.lower().endswith((".parquet", ".pq"))
    try:
        if is_parquet:
            table = _read_parquet(directory, name)
        elif name.lower().endswith(".xlsx"):
            table = _read_workbook(directory, name, keys)
        elif is_table(name):
            _check_row_lengths(directory, name)
            text, encoding = _decoded(directory, name)
            table = replace(_read_text(name, text, keys), encoding=None if encoding.startswith("utf") else encoding)
        else:
            raise ValueError(f"{name} is no CSV, TSV, JSON Lines, Parquet or .xlsx file. Save it as one of these")
    except pa.ArrowInvalid:
        raise ValueError(f"{name} is not a whole Parquet file") from None
    check_size(name, table.rows, len(table.columns))
    if not (is_parquet or _is_json(name)):
        _check_units(table)
        _check_total(table, is_known)
    return replace(table, directory=directory)


def read_text(directory: Directory, name: str) -> str:
    """A text file's content, from Unicode or else from Windows-1252."""
    return _decoded(directory, name)[0]


def hugging_face_features(schema: pa.Schema) -> dict[str, Any]:
    """What Hugging Face says of each column of a Parquet file, if it wrote the file."""
    return json.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features", {})


def _check_row_lengths(directory: Directory, name: str) -> None:
    """Refuse a huge row before the file is held and decoded. DuckDB checks the exact limits afterwards."""
    if directory.size(name) > MAX_TEXT_BYTES:
        return  # Reading refuses it at once.
    parts, longest = (JSON_STRINGS, _LONGEST_OBJECT) if _is_json(name) else (CSV_ROWS, _LONGEST_ROW)
    with directory.open(name) as stream:
        try:
            # UTF-16 may take twice the bytes.
            for _ in whole_parts(stream, parts, 2 * longest):
                pass
        except TooLong:
            raise ValueError(_unreadable(name)) from None


def _is_json(name: str) -> bool:
    return name.lower().endswith(("json", "jsonl"))


def _unreadable(name: str) -> str:
    if _is_json(name):
        return f"{name} needs one JSON object on each line, of at most {_LONGEST_OBJECT // 2**20} MiB"
    return (
        f"{name} has a row of over {_LONGEST_ROW // 10**6} MB, or a quotation mark out of place. "
        "Quote that cell and double the mark"
    )


def _decoded(directory: Directory, name: str) -> tuple[str, str]:
    # Imported here, because it is slow to import and many commands read no text.
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(directory.read(name, MAX_TEXT_BYTES), user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup
    encoding = decoded.original_encoding or "utf-8"
    # Beyond these the library guesses, and takes Japanese for Korean.
    is_known = encoding.startswith(("utf", "windows-1252")) and not decoded.contains_replacement_characters
    if text is None or "\0" in text or (text and not is_known):
        raise ValueError(f"{name} is not text in a known encoding, or holds a NUL character. Save it as UTF-8")
    # Files that were joined have a byte-order mark in the middle.
    return text.replace("\ufeff", ""), encoding


def _by_plain_name(name: str, headers: list[str], columns: list[pa.ChunkedArray]) -> dict[str, pa.ChunkedArray]:
    return dict(zip(plain_names(name, headers), columns, strict=True))


def _read_parquet(directory: Directory, name: str) -> UserTable:
    with pq.ParquetFile(directory.open(name)) as file:
        schema = file.schema_arrow
        rows = file.metadata.num_rows
        check_size(name, rows, len(schema))
        unread = {plain_name(column.name): column.name for column in schema if _holds_bytes(column.type)}
        index = tuple(plain_name(str(each)) for each in (schema.pandas_metadata or {}).get("index_columns", []))
        content = file.read([column for column in schema.names if column not in unread.values()])
    features = hugging_face_features(schema)
    names = {plain_name(key): each["names"] for key, each in features.items() if "names" in each}
    return UserTable(name, _by_plain_name(name, content.column_names, content.columns), rows, unread, names, index)


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _read_text(name: str, text: str, keys: Collection[str]) -> UserTable:
    if not text.strip():
        raise ValueError(f"{name} is empty")
    text = re.sub(r"\r\n?", "\n", text)
    check_size(name, text.count("\n") - _TITLE_ROWS, 0)
    return _read_json(name, text) if _is_json(name) else _read_separated(name, text, keys)


def _read_json(name: str, text: str) -> UserTable:
    content = _query(_JSON, text, _unreadable(name))
    width = content.num_columns // 2
    table = UserTable(name, _by_plain_name(name, content.column_names[:width], content.columns[:width]), len(content))
    return _with_cell_types(table, [is_number.fill_null(False).to_numpy() for is_number in content.columns[width:]])


def _with_cell_types(table: UserTable, are_numbers: list[np.ndarray]) -> UserTable:
    """A table of texts, once its file has said of each column which cells are numbers."""
    is_number = dict(zip(table.columns, are_numbers, strict=False))
    columns = {name: with_number_type(texts, is_number[name]) for name, texts in table.columns.items()}
    return replace(table, columns=columns, is_number=is_number)


def _separator(name: str, text: str, keys: Collection[str]) -> str | None:
    """The one beside a key in the header. DuckDB would take the commonest, which in free text is the comma."""
    for line in text.split("\n", _TITLE_ROWS)[:_TITLE_ROWS]:
        for separator in "\t;,|":
            cells = [plain for cell in line.split(separator) if (plain := plain_name(cell.strip(' "')))]
            if len(cells) > 1 and any(cell in keys for cell in cells):
                check_size(name, 0, len(cells))
                return separator
    return None


def _read_separated(name: str, text: str, keys: Collection[str]) -> UserTable:
    separator = _separator(name, text, keys)
    table = _below_header(name, _cells(name, text, separator), keys)
    if separator == "\t" and '"' in text:
        _check_swallowed_rows(table)
    return table


def _read_workbook(directory: Directory, name: str, keys: Collection[str]) -> UserTable:
    """The one sheet whose header names a key or, if none does, the first."""
    sheets = read_sheets(name, directory.read(name, MAX_TEXT_BYTES), MAX_TEXT_BYTES)
    if not sheets:
        raise ValueError(f"{name} is empty")
    keyed = [
        title for title, (cells, _) in sheets.items() if _row_with_key(cells, _has_values(cells), keys) is not None
    ]
    if len(keyed) > 1:
        raise ValueError(f"both its sheets {keyed[0]} and {keyed[1]} could hold the table. Save each as its own file")
    cells, are_numbers = sheets[next(iter(keyed or sheets))]
    table = _below_header(name, cells, keys)
    rows = len(cells[0]) - table.rows_in_file + table.positions
    return _with_cell_types(table, [is_number[rows] for is_number in are_numbers])


def _has_values(cells: list[pa.ChunkedArray]) -> np.ndarray:
    """Whether each row has any."""
    return np.any([pc.not_equal(column, "").to_numpy() for column in cells], axis=0)


def _below_header(name: str, cells: list[pa.ChunkedArray], keys: Collection[str]) -> UserTable:
    """The table in these cells, which are by column."""
    has_values = _has_values(cells)
    if not has_values.any():
        raise ValueError(f"{name} is empty")
    keyed_row = _row_with_key(cells, has_values, keys)
    header_row = int(has_values.argmax()) if keyed_row is None else keyed_row
    headers = [column[header_row].as_py() for column in cells]
    columns = [column[header_row + 1 :] for column in cells]
    if keys and keyed_row is None and _looks_like_data(headers, columns):
        raise ValueError(
            f"{name} seems to have no header: its first row ({', '.join(headers)[:60]}) looks like data, and does not "
            f"name the column {next(iter(keys))}. Add a first row with the names of the columns"
        )
    # Files that were joined repeat their header.
    differs = np.any([pc.not_equal(*pair).to_numpy() for pair in zip(columns, headers, strict=True)], axis=0)
    is_sample = has_values[header_row + 1 :] & differs
    while not headers[-1]:
        headers.pop()
        if (row := pc.index(pc.not_equal(columns.pop(), ""), True).as_py()) >= 0 and keyed_row is not None:
            raise ValueError(
                f"{name}, row {row + 1} has more cells than the header ({', '.join(headers)[:60]}). "
                "Name every column, and quote a cell that holds a separator"
            )
    return UserTable(name, _by_plain_name(name, headers, columns), len(is_sample)).only(is_sample)


def _looks_like_data(headers: list[str], columns: list[pa.ChunkedArray]) -> bool:
    """Whether at least half of a first row's cells are numbers, or occur again in their columns."""
    is_number = [bool(re.match(_NUMBER, header)) for header in headers]
    recurs = [
        bool(header) and pc.index(column, header).as_py() >= 0 for header, column in zip(headers, columns, strict=True)
    ]
    # Files that were joined repeat their whole header, and pandas numbers the columns that have no name.
    is_repeated = all(recurs) and len({pc.index(*pair).as_py() for pair in zip(columns, headers, strict=True)}) == 1
    is_numbered = headers[:3] == ["0", "1", "2"]
    return not (is_repeated or is_numbered) and 2 * np.logical_or(is_number, recurs).sum() >= len(headers)


def _cells(name: str, text: str, separator: str | None) -> list[pa.ChunkedArray]:
    """The trimmed cells by column. A blank line is a row of empty cells, as in a spreadsheet, except at the end."""
    text = text.rstrip("\n") + "\n"
    has_blank_lines = separator is not None and "\n\n" in text
    if has_blank_lines:
        text = re.sub(r"\n(?=\n)", "\n" + _BLANK_LINE, text)
    content = _query(_SEPARATED.format(f", delim = '{separator}'" if separator else ""), text, _unreadable(name))
    check_size(name, 0, content.num_columns - 1)
    columns = (column.fill_null("") for column in content.columns)
    if has_blank_lines:
        columns = (pc.replace_substring(column, _BLANK_LINE, "") for column in columns)
    return [pc.utf8_trim_whitespace(column) for column in columns]


def _row_with_key(cells: list[pa.ChunkedArray], has_values: np.ndarray, keys: Collection[str]) -> int | None:
    """The first row near the top that names one of the keys."""
    candidates = np.flatnonzero(has_values)[:_TITLE_ROWS]
    rows = zip(*(column.take(candidates).to_pylist() for column in cells), strict=True)
    keyed = {
        int(number): row
        for number, row in zip(candidates, rows, strict=True)
        if any(plain_name(cell) in keys for cell in row)
    }
    # A title may be the same word as a column, but it does not fill the row.
    filled = [number for number, row in keyed.items() if sum(map(bool, row)) > 1]
    return next(iter(filled or keyed), None)


def _check_units(table: UserTable) -> None:
    """A unit such as kg is refused with its column, as no number. A dash would pass for a missing value."""
    first = {
        name: str(column[0].as_py()) for name, column in table.columns.items() if table.rows and column[0].is_valid
    }
    dashed = [name for name, cell in first.items() if _DASHES.fullmatch(cell)]
    if not dashed or any(re.match(_NUMBER, cell) for cell in first.values()):
        return

    def has_numbers(name: str) -> bool:
        return bool(matches(table.texts(name), _NUMBER).mean() >= 0.5)

    # Signs may be categories and classes, so only a dash above numbers counts.
    if any(map(has_numbers, dashed)) and all(
        not cell or name in dashed or has_numbers(name) for name, cell in first.items()
    ):
        raise ValueError(f"{table.where(0)} has only dashes or units, so it is no sample. Remove it")


def _check_total(table: UserTable, is_known: IsKnown | None) -> None:
    last = table.rows - 1
    cells = ((name, column[last].as_py()) for name, column in table.columns.items() if table.rows)
    name, word = next(((name, str(cell)) for name, cell in cells if cell not in (None, "")), ("", ""))
    is_lone_total = _TOTAL.fullmatch(word) and pc.index(table.columns[name], word).as_py() == last
    if is_lone_total and not (is_known and is_known(name, word)):
        raise ValueError(f"{table.where(last)} starts with {word!r}, so it is no sample. Remove it")


def _check_swallowed_rows(table: UserTable) -> None:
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
