"""Users' tables: whose rows they hold, and what the cells mean."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from adflow.cohort import adni, values
from adflow.cohort.columns import SYNONYMS, VISIT_NAMES, column_key, is_code, scale
from adflow.cohort.sheets import SheetRow, read_records
from adflow.cohort.timeline import Reading
from adflow.errors import DatasetError
from adflow.files import decode_text

Row = dict[str, str | None]
"""Cells by column name, with None for a missing value."""

PREFIXES = {"participant_id": "sub-", "session_id": "ses-"}
"""The identifier columns, whose cells get these prefixes if they lack them."""

_QUOTE_IT = "Put quotes around a value that holds the separator"
_MISSING = {"", "n/a", "na", "nan", "null", "-", "."} | {
    f"#{error}" for error in ("n/a", "div/0!", "value!", "ref!", "name?", "num!", "null!")
}


@dataclass
class Entry:
    """One row, decoded."""

    line: int
    session: str | None
    cells: Row = field(default_factory=dict)
    """With age in years, sex as ``M`` or ``F``, and None for a value that cannot be trusted."""
    age: Reading | None = None
    day: Reading | None = None
    unused: dict[str, str] = field(default_factory=dict)
    """By column, what is wrong with its value."""


class Table:
    """Rows are decoded only when asked for, so a fault in one matters only to those who need that row."""

    def __init__(self, name: str, records: Sequence[SheetRow], key: str, sidecar: dict[str, dict[str, Any]]):
        self.name = name
        self._header = header = [column_key(cell) for cell in records[0][1]]
        if repeated := sorted({column for column in header if column and header.count(column) > 1}):
            raise DatasetError(f"{name} has more than one column named '{repeated[0]}'.")
        self.is_adni = adni.is_sheet(header)
        self._key_column = next(column for column in (key, *SYNONYMS[key]) if column in header)
        self._records: dict[str, list[SheetRow]] = defaultdict(list)
        self.unnamed_lines: list[int] = []
        """Those of rows that hold something, but no identifier."""
        at = header.index(self._key_column)
        for line, cells in records[1:]:
            label = _cell(cells[at]) if at < len(cells) else None
            is_header_again = label == records[0][1][at].strip()
            if label and not is_header_again:
                self._records[identifier(key, label)].append((line, cells))
            elif not label and any(map(_cell, cells)):
                self.unnamed_lines.append(line)
        self._places = {column: index for index, column in enumerate(header) if column}
        self.sidecar = (adni.levels(header) if self.is_adni else {}) | sidecar
        for standard, found in self._stand_ins().items():
            self._places[standard] = self._places[found]
            self.sidecar[standard] = self.sidecar.get(standard, {}) | self.sidecar.get(found, {})
        self._marks: dict[str, tuple[set[str], set[str]]] = {}

    @property
    def columns(self) -> list[str]:
        return list(self._places)

    @property
    def keys(self) -> list[str]:
        """The different cells of the key column."""
        return list(self._records)

    @cached_property
    def has_dated_visits(self) -> bool:
        """Whether a row that has a date and no session describes that day, rather than the person."""
        return self.is_adni or ("session_id" not in self._places and self._varies("acq_time"))

    @cached_property
    def has_baseline_ages(self) -> bool:
        """ADNI repeats the baseline's age in every row. If most people's ages change, it was edited."""
        is_of_people = self._key_column not in ("session_id", *SYNONYMS["session_id"])
        has_own_ages = adni.is_image_search(self._header) or "age_bl" in self._header
        if not (self.is_adni and is_of_people and "age" in self._places) or has_own_ages:
            return False
        repeated = [self._column("age", records) for records in self._records.values() if len(records) > 1]
        changing = [len({values.parse_age(cell, {}) for cell in cells} - {None}) > 1 for cells in repeated]
        return 2 * sum(changing) <= len(changing)

    def key_of(self, person: str) -> str:
        """The person as :attr:`keys` would name them."""
        return adni.roster_id(person) if self._key_column == "rid" else identifier("participant_id", person)

    def entries(self, keys: Iterable[str], person: str) -> list[Entry]:
        missing = adni.missing_values(person, self.is_adni)
        return [self._entry(*record, missing) for key in keys for record in self._records.get(key, ())]

    def _stand_ins(self) -> dict[str, str]:
        header, synonyms = self._header, dict(SYNONYMS)
        if self.is_adni or any(len(records) > 1 for records in self._records.values()):
            synonyms["session_id"] += VISIT_NAMES
        by_visit = not {"session_id", *synonyms["session_id"]}.isdisjoint(header) or any(
            map(self._varies, ("acq_time", *synonyms["acq_time"]))
        )
        # On a row that describes one visit, the baseline's value is not that visit's.
        usable = [name for name in header if not (by_visit and name.endswith(("_bl", "_sc")))]
        stand_ins = {}
        for standard, names in synonyms.items():
            found = [name for name in names if name in usable]
            if found and standard not in header:
                stand_ins[standard] = found[0]
        return stand_ins

    def _column(self, column: str, records: Iterable[SheetRow] | None = None) -> set[str]:
        """The different values, in ``records`` or in the whole table."""
        at = self._places[column]
        records = records or (record for group in self._records.values() for record in group)
        return {cell for _, cells in records if at < len(cells) and (cell := _cell(cells[at]))}

    def _varies(self, column: str) -> bool:
        """Whether anybody has two different values."""
        missing = adni.missing_values("", self.is_adni)
        return column in self._places and any(
            len(records) > 1 and len(self._column(column, records) - missing) > 1
            for records in self._records.values()
        )

    @cached_property
    def _day_first(self) -> bool | None:
        return values.day_comes_first(self._column("acq_time"))

    @cached_property
    def _places_with_commas(self) -> set[int]:
        """In the other columns, a point can only be a decimal point."""
        rows = (cells for group in self._records.values() for _, cells in group if "," in "".join(cells))
        return {at for cells in rows for at, cell in enumerate(cells) if "," in cell}

    def _entry(self, line: int, cells: list[str], missing: set[str]) -> Entry:
        width = max(self._places.values()) + 1
        if len(cells) < width or any(cell.strip() for cell in cells[len(self._header) :]):
            fix = "Write n/a for a missing value" if len(cells) < width else _QUOTE_IT
            raise DatasetError(f"{self.name}, line {line}: {len(cells)} cells under {width} columns. {fix}.")
        row = {name: _cell(cells[at]) for name, at in self._places.items()}
        row = {name: None if cell in missing else cell for name, cell in row.items()}
        for name, columns in adni.FALLBACKS.items() if self.is_adni else ():
            for column in columns:
                if not row.get(name) and (cell := row.get(column)):
                    row[name] = values.level(cell, self.sidecar.get(column, {}))
        session = row.get("session_id")
        entry = Entry(line, identifier("session_id", session) if session else None)
        for name, cell in row.items():
            if name not in PREFIXES:
                entry.cells[name] = self._decoded(name, cell, entry) if cell else None
        return entry

    def _decoded(self, name: str, cell: str, entry: Entry) -> str | None:
        """The cell in its standard form. If it has none, ``entry`` is told why."""
        description = self.sidecar.get(name, {})
        if name == "acq_time":
            entry.day = values.parse_date(cell, None if cell[:4].isdigit() else self._day_first)
            decoded = cell if entry.day else None
            fault = "is not a date; write it as YYYY-MM-DD"
        elif name == "age":
            entry.age = values.parse_age(cell, description)
            decoded = f"{entry.age[0]:g}" if entry.age else None
            fault = "is not one possible age"
        elif name == "sex":
            decoded = values.parse_sex(cell, description)
            fault = "is not M or F; explain codes under Levels"
        elif name == "diagnosis" and values.parse_number(cell) is not None:
            return values.level(cell, description)
        elif name == "field_strength" and (tesla := values.parse_tesla(cell)):
            return f"{tesla:g}"
        elif is_code(name) or not re.search(r"\d", cell):
            return cell
        else:
            decoded, fault = self._number(name, values.ungrouped(cell), description)
        if decoded is None:
            entry.unused[name] = f"'{cell}' {fault}"
        return decoded

    def _number(self, name: str, cell: str, description: dict[str, Any]) -> tuple[str | None, str]:
        """The cell, or None and the reason. The rest of the column may settle what ``1,456`` means."""
        if values.could_be_thousands(cell) and self._places[name] in self._places_with_commas:
            if name not in self._marks:
                self._marks[name] = values.number_marks(self._column(name))
            decimal, thousands = self._marks[name]
            mark = "," if "," in cell else "."
            whole, fraction = cell.replace(mark, ""), cell.replace(",", ".")
            if thousands == {mark} and mark not in decimal:
                cell = whole
            elif (decimal or {"."}) == {mark}:
                cell = fraction
            else:
                return None, f"could be {fraction} or {whole}; write one of these"
        number, (low, high) = values.parse_number(cell), scale(name, description)
        if number is not None and not low <= number <= high:
            return None, f"is outside the scale of {low:g} to {high:g}"
        return cell, ""


def read_table(path: Path, key: str, sidecars: tuple[Path, ...] = ()) -> Table:
    """Read the table whose header is the row that holds the column ``key``.

    ``sidecars`` are inherited JSON files, which the one beside the table overrides. A table of participants
    is read each time, but parsed only when it has changed, so the result is shared: do not change it.
    """
    described = filter(os.path.lexists, (*sidecars, path.with_suffix(".json")))
    parse = _parsed_once if key == "participant_id" else _parsed
    return parse(path.name, _content(path), key, tuple((file.name, _content(file)) for file in described))


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        advice = " In a DataLad dataset, run `datalad get` on it." if path.is_symlink() else ""
        raise DatasetError(f"{path.name} cannot be read: {error.strerror}.{advice}") from None


def _parsed(name: str, content: bytes, key: str, sidecars: tuple[tuple[str, bytes], ...]) -> Table:
    return Table(name, read_records(name, content, (key, *SYNONYMS[key])), key, _sidecar(sidecars))


_parsed_once = lru_cache(maxsize=4)(_parsed)


def _cell(text: str) -> str | None:
    text = values.plain(text).strip().strip("\0\u200b\ufeff")
    return None if text.casefold() in _MISSING else text


def identifier(column: str, label: str) -> str:
    """No BIDS label has a point, so ``2.0`` is a ``2`` that was saved as a number."""
    if column not in PREFIXES:
        return label
    prefix = PREFIXES[column]
    label = prefix + (label[len(prefix) :] if label.casefold().startswith(prefix) else label)
    if "." in label:
        label = re.sub(r"(?<=\d)\.0+$", "", label)
    return adni.participant_id(label) or label


def _sidecar(files: Iterable[tuple[str, bytes]]) -> dict[str, dict[str, Any]]:
    columns: dict[str, dict[str, Any]] = {}
    for file_name, content in files:
        try:
            described = json.loads(decode_text(content))
        except ValueError:
            described = None
        if not isinstance(described, dict):
            raise DatasetError(f"{file_name} is not a JSON object that describes columns.")
        columns |= {column_key(name): item for name, item in described.items() if isinstance(item, dict)}
    return columns
