"""From the bytes of a text file or an Excel workbook to a header and the records below it."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from adflow.cohort.columns import column_key
from adflow.errors import DatasetError
from adflow.files import decode_text

SheetRow = tuple[int, list[str]]
"""A line number, and the cells on that line."""

_SEPARATORS = "\t,;|"
_HEADER_WITHIN = 50
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')


def read_records(name: str, content: bytes, keys: Sequence[str]) -> list[SheetRow]:
    """The header, which is a row that holds one of the columns ``keys``, and all records below it."""
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        records = _workbook_records(name, content, keys)
    else:
        try:
            records = _text_records(name, decode_text(content), keys)
        except (ValueError, csv.Error) as error:
            raise DatasetError(f"{name} cannot be read: {error}.") from None
    if not records:
        raise DatasetError(
            f"{name} has no column named {keys[0]}, among columns split by tabs, commas or semicolons."
        )
    return records


def _header(records: Iterable[SheetRow], keys: Collection[str]) -> tuple[int, int]:
    """The width and index of the header: the widest row that names a key. The width is 0 if none does."""
    found = [
        (sum(map(bool, cells)), index)
        for index, (_, cells) in enumerate(itertools.islice(records, _HEADER_WITHIN))
        if any(column_key(cell) in keys for cell in cells)
    ]
    return max(found, key=lambda candidate: candidate[0], default=(0, 0))


def _text_records(name: str, text: str, keys: Collection[str]) -> list[SheetRow]:
    """Split by the separator that gives the widest header."""
    headers = {separator: _header(_split(text, separator), keys) for separator in _SEPARATORS}
    separator, (width, index) = max(headers.items(), key=lambda item: item[1][0])
    records = list(_split(text, separator))[index:] if width else []
    for (previous, _), (line, cells) in itertools.pairwise(records):
        # A quote that is never closed swallows the rows below it, which then look absent.
        swallowed = (part for cell in cells for part in cell.splitlines()[1:])
        if line > previous + 1 and any(part.count(separator) >= max(width - 1, 1) for part in swallowed):
            raise DatasetError(f"{name}, line {previous + 1}: a quotation mark is never closed.")
    return records


def _split(text: str, separator: str) -> Iterator[SheetRow]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, cells) for cells in reader)


def _workbook_records(name: str, content: bytes, keys: Collection[str]) -> list[SheetRow]:
    """From the first visible sheet that has a key column."""
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and other things that are not read
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
                rows = _filled_cells(sheet)
                width, index = _header(((line, list(row.values())) for line, row in rows.items()), keys)
                if width:
                    lines = list(rows)[index:]
                    columns = list(rows[lines[0]])
                    return [(line, [rows[line].get(column, "") for column in columns]) for line in lines]
    except Exception as error:  # openpyxl has no error of its own for a damaged file
        raise DatasetError(f"{name} is not a readable .xlsx workbook. Save it as .xlsx or CSV.") from error
    return []


def _filled_cells(sheet: Any) -> dict[int, dict[int, str]]:
    """By row and column, the cells that hold something. A merged cell counts for each of its rows."""
    from openpyxl.utils import column_index_from_string

    sheet.reset_dimensions()  # Some programs state too small a size.
    rows = {}
    for line, cells in enumerate(sheet.iter_rows(), 1):
        if filled := {cell.column: _shown(cell) for cell in cells if cell.value is not None}:
            rows[line] = filled
    # openpyxl lists merged cells only if it holds every cell in memory, the empty ones too.
    with sheet._get_source() as source:
        merged = _MERGED.findall(source.read())
    for letters, top, bottom in merged:
        column = column_index_from_string(letters.decode())
        if text := rows.get(int(top), {}).get(column):
            for line in filter(rows.__contains__, range(int(top), int(bottom) + 1)):
                rows[line][column] = text
    return rows


def _shown(cell: Any) -> str:
    """As text. The number 7 in the format ``000`` is what the user sees: ``007``."""
    if isinstance(cell.value, int) and set(cell.number_format) == {"0"}:
        return str(cell.value).zfill(len(cell.number_format))
    return str(cell.value)
