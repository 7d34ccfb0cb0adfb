"""The cells of an Excel workbook's sheets, as the text that a CSV file would hold."""

import io
import re
import zipfile

import pyarrow as pa

# The reader holds the whole rectangle around a sheet's cells, however empty it is.
MAX_CELLS = 50_000_000
# A sheet states that rectangle within its first bytes, as in <dimension ref="A1:F401"/>.
_HEAD_BYTES = 4096
_LAST_CELL = re.compile(rb'dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')


def read_sheets(name: str, content: bytes, most_bytes: int) -> dict[str, list[pa.ChunkedArray]]:
    """The trimmed cells by column, for each sheet that has any. A formula gives its last value."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        _check_size(name, content, most_bytes)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = workbook.sheet_names
        sheets = {sheet: workbook.get_sheet_by_name(sheet, load_merged_cells=False).to_python() for sheet in names}
    except (CalamineError, zipfile.BadZipFile):
        raise ValueError(f"{name} is not a whole Excel workbook, or has a password. Save it again without") from None
    return {
        sheet: [pa.chunked_array([list(map(_as_text, cells))], pa.string()) for cells in zip(*rows, strict=True)]
        for sheet, rows in sheets.items()
        if rows
    }


def _check_size(name: str, content: bytes, most_bytes: int) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > most_bytes:
            raise ValueError(f"{name} unpacks to over {most_bytes // 2**20:,} MiB, the limit. Save it as Parquet")
        for member in archive.infolist():
            if last := _LAST_CELL.search(archive.open(member).read(_HEAD_BYTES)):
                letters, rows = last[1].decode(), int(last[2])
                columns = sum(26**place * (ord(letter) - ord("A") + 1) for place, letter in enumerate(letters[::-1]))
                if rows * columns > MAX_CELLS:
                    raise ValueError(
                        f"{name} has a sheet that reaches to {letters}{rows}, over the limit of {MAX_CELLS:,} cells. "
                        "Delete what lies outside the table"
                    )


def _as_text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell).strip()
    if cell.is_integer():
        return str(int(cell))
    text = repr(cell)
    # As text, 1.234 could have a mark for thousands, and 1.2340 cannot.
    return text + "0" if text[-4:-3] == "." and "e" not in text else text
