"""Which of a person's rows in a table belongs to which visit."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from adflow.cohort import adni, session_names
from adflow.cohort.columns import VISIT_NAMES, gives_a_time
from adflow.cohort.tables import Entry, Table, identifier
from adflow.cohort.timeline import Reading
from adflow.cohort.values import same_value
from adflow.errors import DatasetError

WINDOW_DAYS = 90
"""How far a row's date may be from a scan's. It is half the usual six months between visits."""


@dataclass
class PersonRows:
    """What one table says of one person."""

    table: Table
    personal: Entry | None = None
    """The row that describes the person rather than a visit."""
    visits: dict[str, Entry] = field(default_factory=dict)
    """By session. A visit that has no name of its own is called ``line-<number>``."""
    baseline_age: str | None = None

    @property
    def entries(self) -> list[Entry]:
        return [*filter(None, [self.personal]), *self.visits.values()]

    @property
    def days(self) -> dict[str, Reading]:
        return {session: entry.day for session, entry in self.visits.items() if entry.day}


def gather_rows(person: str, table: Table, keys: Iterable[str], sessions: Collection[str]) -> PersonRows:
    """Sort the rows by the visit that they describe. Rows for one visit must agree."""
    entries = table.entries(keys, person)
    rows = PersonRows(table, baseline_age=_take_baseline_age(person, table, entries))
    distinct: dict[object, Entry] = {}
    for entry in entries:
        if "session_id" not in table.columns:  # A person's only row may still name one of their visits.
            named = (identifier("session_id", entry.cells.get(column) or "") for column in VISIT_NAMES)
            entry.session = next((name for name in named if name in sessions), None)
        _check_agreement(person, table, distinct.setdefault(_visit_key(table, entry), entry), entry)
    rows.personal = distinct.pop(None, None)
    uses = Counter(entry.session for entry in distinct.values())
    for entry in distinct.values():
        code = entry.session
        if table.is_adni and code and code not in sessions and not adni.names_a_time(code):
            entry.session = None
        name = entry.session if uses[code] == 1 else None
        rows.visits[name or f"line-{entry.line}"] = entry
    return rows


def match_rows(rows: PersonRows, sessions: Collection[str], days: Mapping[str, Reading]) -> None:
    """Find a row for each session that has none: one with an equivalent name, or else the nearest in time.

    ``days`` are the dates of the scans. A row that names one of ``sessions`` is never given to another.
    """
    free = {name: entry for name, entry in rows.visits.items() if name not in sessions}
    for session in sorted(set(sessions) - rows.visits.keys()):
        named = _named_like(session, free, rows.table.is_adni)
        if gaps := _gaps(days.get(session), named):
            named = {name: named[name] for name in list(gaps)[:1]}
        if named:
            rows.visits[session] = _in_common(list(named.values()))
        for name in named:
            del rows.visits[name], free[name]
    for session in sorted(set(sessions) - rows.visits.keys()):
        gaps = _gaps(days.get(session), free)
        candidates = [name for name, gap in gaps.items() if gap < WINDOW_DAYS + 1]
        is_only_visit = list(sessions) == [""] and len(free) == 1 and not gaps
        if is_only_visit:
            candidates = list(free)
        if candidates:
            rows.visits.pop(candidates[0], None)
            rows.visits[session] = free[candidates[0]]


def _take_baseline_age(person: str, table: Table, entries: Sequence[Entry]) -> str | None:
    """If every row repeats the baseline's age, remove it from them and return it."""
    known = None
    for entry in entries if table.has_baseline_ages else ():
        age, entry.age = entry.cells.pop("age"), None
        if age and known and age != known:
            raise DatasetError(
                f"{table.name}, line {entry.line}: {person} has the ages {known} and {age}. "
                "In ADNI's sheets, AGE is the baseline's in every row."
            )
        known = age or known
    return known


def _visit_key(table: Table, entry: Entry) -> object:
    """What rows for one visit have in common. None for the row that describes the person."""
    has_place_for_visit = entry.day or "session_id" in table.columns
    if table.has_dated_visits and not entry.session and has_place_for_visit:
        return entry.day or entry.line
    if table.is_adni and entry.session:  # A code can come again on another date.
        is_planned = adni.names_a_time(entry.session)
        return (entry.session, entry.day) if entry.day or is_planned else entry.line
    return entry.session


def _differences(first: Entry, second: Entry) -> list[str]:
    pairs = ((name, cell or "", second.cells[name] or "") for name, cell in first.cells.items())
    return sorted(name for name, one, other in pairs if one != other and not same_value(one, other))


def _check_agreement(person: str, table: Table, known: Entry, entry: Entry) -> None:
    for name in _differences(known, entry):
        if not (table.is_adni and name in adni.BOOKKEEPING):
            old, new = known.cells[name] or "n/a", entry.cells[name] or "n/a"
            raise DatasetError(
                f"{table.name}, line {entry.line}: {person} already has a row whose {name} is "
                f"'{old}', not '{new}'. Keep one row, or tell visits apart with a session_id column."
            )


def _named_like(session: str, entries: Mapping[str, Entry], in_adni: bool) -> dict[str, Entry]:
    """``bl`` is ``M000`` and ``m06`` is ``M006``. In ADNI, screening and baseline stand in for each other."""
    codes = [entry.session for entry in entries.values() if entry.session]
    same = [code for code in codes if code.casefold() == session.casefold()]
    if (years := session_names.years_in_name(session)) is not None:
        same += [code for code in codes if session_names.years_in_name(code) == years]
    if in_adni and session_names.is_start(session):
        same += sorted(filter(session_names.is_start, codes))
    return {name: entry for name, entry in entries.items() if same and entry.session == same[0]}


def _gaps(day: Reading | None, entries: Mapping[str, Entry]) -> dict[str, float]:
    """The most days that can lie between ``day`` and each dated row, the nearest first."""
    gaps = sorted(
        (max(abs(one - other) for one in day for other in entry.day), entry.day, name)
        for name, entry in entries.items()
        if day and entry.day
    )
    return {name: gap for gap, _, name in gaps}


def _in_common(entries: Sequence[Entry]) -> Entry:
    """One row for several that have the same code, when no date of a scan chooses among them."""
    first, *others = sorted(entries, key=lambda entry: entry.day or (float("inf"),))
    differing = {name for other in others for name in _differences(first, other)} - adni.BOOKKEEPING
    if all(gap <= WINDOW_DAYS for gap in _gaps(first.day, {str(e.line): e for e in others}).values()):
        differing = {name for name in differing if not gives_a_time(name)}
    fault = "the visit's code has other rows with another value, and the scan has no date to choose by"
    return replace(
        first,
        cells=first.cells | dict.fromkeys(differing),
        unused=first.unused | dict.fromkeys(sorted(differing), fault),
        day=None if "acq_time" in differing else first.day,
        age=None if "age" in differing else first.age,
    )
