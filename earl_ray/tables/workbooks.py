"""The cells of an Excel workbook's sheets, as the text that a CSV file would hold."""

import io
import re
import zipfile
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from earl_ray.tables.long_rows import XML_TAGS, TooLong, whole_parts

# The reader holds the whole rectangle around a sheet's cells, however empty it is.
MAX_CELLS = 50_000_000
# Far more than Excel's own limit of 32,767 characters needs.
_LONGEST_CELL = 2_000_000
# The column and the row of a cell that has content. The size that a sheet states of itself may be missing or wrong.
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c (?:[^<>]*? )??r="([A-Z]{1,3})(\d{1,9})"[^<>]*+(?<!/)>(?!</)')


class Sheet(NamedTuple):
    """A sheet's cells by column."""

    texts: list[pa.ChunkedArray]  # trimmed
    are_numbers: list[np.ndarray]


def read_sheets(name: str, content: bytes, most_bytes: int) -> dict[str, Sheet]:
    """Each sheet that has any cells. A formula gives its last value."""
    from python_calamine import CalamineError, CalamineWorkbook

    sheets = {}
    try:
        _check_size(name, content, most_bytes)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        for title in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(title, load_merged_cells=False)
            # Cells need not name their places, and then only the reader finds the rectangle.
            if sheet.height * sheet.width > MAX_CELLS:
                raise _over_the_limit(name)
            if columns := list(zip(*sheet.to_python(), strict=True)):
                texts = [pa.chunked_array([list(map(_as_text, cells))], pa.string()) for cells in columns]
                are_numbers = [np.array([type(cell) in (int, float) for cell in cells]) for cells in columns]
                sheets[title] = Sheet(texts, are_numbers)
    except (CalamineError, zipfile.BadZipFile) as error:
        # The reader has a limit of its own, and no class for that error.
        if "limit exceeded" in str(error):
            raise _over_the_limit(name) from None
        raise ValueError(f"{name} is not a whole Excel workbook, or has a password. Save it again without") from None
    return sheets


def _check_size(name: str, content: bytes, most_bytes: int) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > most_bytes:
            raise ValueError(f"{name} unpacks to over {most_bytes // 2**20:,} MiB, the limit. Save it as Parquet")
        for member in archive.namelist():
            if member.lower().endswith(".xml"):
                with archive.open(member) as stream:
                    _check_part(name, stream)


def _check_part(name: str, stream: IO[bytes]) -> None:
    letters, rows = b"A", 0
    try:
        for piece in whole_parts(stream, XML_TAGS, _LONGEST_CELL):
            cells = _FILLED_CELL.findall(piece)
            letters = max({letters, *(column for column, _ in cells)}, key=lambda column: (len(column), column))
            rows = max([rows, *map(int, {row for _, row in cells})])
            columns = sum(26**place * (letter - ord("A") + 1) for place, letter in enumerate(letters[::-1]))
            if rows * columns > MAX_CELLS:
                raise _over_the_limit(name, f"reaches to {letters.decode()}{rows},")
    except TooLong:
        raise ValueError(f"{name} has a cell of over {_LONGEST_CELL // 10**6} MB, the limit. Shorten it") from None


def _over_the_limit(name: str, extent: str = "is") -> ValueError:
    return ValueError(
        f"{name} has a sheet that {extent} over the limit of {MAX_CELLS:,} cells. "
        "Delete what lies outside the table, or save it as Parquet"
    )


def _as_text(cell: object) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell).strip()
