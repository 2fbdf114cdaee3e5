"""Reading users' tables, as BIDS asks for them and as spreadsheets save them."""

import csv
import io
import itertools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adflow.errors import DatasetError
from adflow.files import read_json

Row = dict[str, str | None]
"""Cells by column name, with None for a missing value."""

_SEPARATORS = "\t,;|"
_HEADER_WITHIN = 50
_MISSING = {"", "n/a", "na", "nan", "#n/a", "null", "-", "."}
_SYNONYMS = {
    "participant_id": ("participant", "participantid", "subject_id", "subjectid", "subject"),
    "session_id": ("session", "sessionid"),
    "sex": ("gender",),
    "age": ("age_bl",),
    "diagnosis": ("dx", "diagnosis_bl", "diagnosis_sc"),
    "acq_time": ("examination_date",),
}
"""Columns that stand in for a standard one that the table lacks. Those with suffixes are Clinica's."""


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]
    rows: list[tuple[int, Row]]
    """Each row with its line number."""
    faults: dict[int, str]
    """By line, why a row cannot be trusted. It matters only to those who need that row."""
    sidecar: dict[str, dict[str, Any]]
    """What the JSON file beside the table says of each column."""


def column_key(name: str) -> str:
    """The form in which column names are compared: ``Participant ID`` is ``participant_id``."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def read_table(path: Path, key: str, sidecars: tuple[Path, ...] = ()) -> Table:
    """Read the table whose header is the row that holds the column ``key``.

    ``sidecars`` are inherited JSON files, which the one beside the table overrides.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
        records = _records(text, key, path.name)
    except UnicodeDecodeError:
        raise DatasetError(f"{path.name} is not UTF-8 text. Save it as a UTF-8 TSV or CSV file.") from None
    except (OSError, csv.Error) as error:
        raise DatasetError(f"{path.name} cannot be read: {getattr(error, 'strerror', error)}.") from None
    header = [column_key(cell) for cell in records[0][1]]
    if repeated := sorted({name for name in header if name and header.count(name) > 1}):
        raise DatasetError(f"{path.name} has more than one column named '{repeated[0]}'.")
    sidecar = _sidecar([*sidecars, path.with_suffix(".json")])
    by_visit = not {"session_id", *_SYNONYMS["session_id"]}.isdisjoint(header)
    # On a row that describes one visit, the baseline's value is not that visit's.
    usable = [name for name in header if not (by_visit and name.endswith(("_bl", "_sc")))]
    stand_ins = {
        standard: found
        for standard, synonyms in _SYNONYMS.items()
        if standard not in header and (found := next((name for name in synonyms if name in usable), None))
    }
    rows, faults = [], {}
    for line, cells in records[1:]:
        if any(cell.strip() for cell in cells[len(header) :]):
            faults[line] = (
                f"{path.name}, line {line}: {len(cells)} cells under {len(header)} columns. "
                "Put quotes around a value that holds the separator."
            )
        row: Row = dict.fromkeys(header) | dict(zip(header, map(_cell, cells), strict=False))
        row |= {standard: row[found] for standard, found in stand_ins.items()}
        row.pop("", None)
        if row[key] is not None and [column_key(cell) for cell in cells] != header:
            rows.append((line, row))
    sidecar |= {standard: sidecar[found] for standard, found in stand_ins.items() if found in sidecar}
    return Table(path.name, [*filter(None, header), *stand_ins], rows, faults, sidecar)


def _records(text: str, key: str, name: str) -> list[tuple[int, list[str]]]:
    """The header and the records below it, split by the separator that gives the widest header."""
    names, candidates = {key, *_SYNONYMS[key]}, []
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        records = [(reader.line_num, cells) for cells in reader]
        for index, (_, cells) in enumerate(records[:_HEADER_WITHIN]):
            if names.intersection(map(column_key, cells)):
                candidates.append((sum(map(bool, cells)), records[index:], separator))
    if not candidates:
        raise DatasetError(
            f"{name} has no column named {key}, among columns split by tabs, commas or semicolons."
        )
    _, records, separator = max(candidates, key=lambda candidate: candidate[0])
    return _refuse_open_quotes(records, separator, name)


def _refuse_open_quotes(
    records: list[tuple[int, list[str]]], separator: str, name: str
) -> list[tuple[int, list[str]]]:
    """A quote that is never closed swallows the rows below it, which then look absent."""
    width = len(records[0][1])
    for (previous, _), (_, cells) in itertools.pairwise(records):
        swallowed = (line for cell in cells for line in cell.splitlines()[1:])
        if any(line.count(separator) >= max(width - 1, 1) for line in swallowed):
            raise DatasetError(f"{name}, line {previous + 1}: a quotation mark is never closed.")
    return records


def _cell(text: str) -> str | None:
    text = text.strip()
    return None if text.casefold() in _MISSING else text


def _sidecar(paths: list[Path]) -> dict[str, dict[str, Any]]:
    columns: dict[str, dict[str, Any]] = {}
    for path in filter(Path.is_file, paths):
        try:
            content = read_json(path)
            columns |= {column_key(name): item for name, item in content.items() if isinstance(item, dict)}
        except (OSError, ValueError, AttributeError):
            raise DatasetError(f"{path.name} is not a JSON object that describes columns.") from None
    return columns
