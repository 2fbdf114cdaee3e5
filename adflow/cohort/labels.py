"""What is known of the person in a scan, and when it was made: from a BIDS folder's tables, or one table."""

import itertools
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from adflow.bids.names import QC, Scan, counted
from adflow.bids.raw import SCANNER_COLUMNS, looks_like_t1w, scan_of
from adflow.cohort.columns import Kind, column_kind
from adflow.cohort.person import PersonRecord
from adflow.cohort.rows import WINDOW_DAYS, PersonRows, gather_rows, match_rows
from adflow.cohort.session_names import date_in_name
from adflow.cohort.tables import Row, Table, read_table
from adflow.cohort.timeline import Reading, Timeline
from adflow.cohort.values import parse_number
from adflow.errors import DatasetError

ADULT = 18
"""Younger people get no percentile and no prediction, and train no model: the methods are for adults."""
PROTOCOL_COLUMNS = (*SCANNER_COLUMNS, "scanner", "coil", "software")
"""These may also be given for each file, in ``scans.tsv``."""

_MOST_FAULTS = 3


def demographics(row: Row) -> tuple[float | None, str | None]:
    """The age and sex in a row from :meth:`Labels.row`."""
    return parse_number(row.get("age")), row.get("sex")


def publishable_age(age: float | None) -> int | None:
    """The only form of an age that may be written to the output folder: whole years, 89 at most."""
    return None if age is None else min(int(age), 89)


class Labels:
    """The rows of a BIDS folder or of a single table that describe ``scans``, and each person's timeline.

    ``dataset`` is the folder that holds the scans. It shows a person's other visits, so that a follow-up is
    not mistaken for a baseline. It also gives dates, and age and sex if ``source`` has no such column.
    Only the folders of the people in ``scans`` are opened.
    """

    def __init__(self, source: Path, scans: Iterable[Scan], dataset: Path | None = None) -> None:
        if not os.path.lexists(source):
            raise DatasetError(f"The labels '{source.name}' do not exist.")
        self._source = source
        self._dataset = dataset if dataset and dataset.resolve() != source.resolve() else None
        self._faults: dict[str, None] = {}
        self._scans: dict[str, list[Scan]] = defaultdict(list)
        for scan in scans:
            self._scans[scan.participant_id].append(scan)
        self._protocols: dict[Scan, Row] = {}
        self._main, self._dataset_main = _main_table(source), None
        with self._optional():
            self._dataset_main = _main_table(self._dataset) if self._dataset else None
        self._people = {name: self._read_person(name) for name in self._scans}
        self.columns = set(self._main.columns if self._main else ())
        self.columns.update(*(person.columns for person in self._people.values()), *self._protocols.values())

    def row(self, scan: Scan, label_column: str = "diagnosis") -> Row:
        """The scan's cells, with age in years and sex as ``M`` or ``F``.

        The session's row wins, even where it is missing a value. Only a visit that is known to be the first
        takes ``label_column``, or any other finding, from the participant's row.
        """
        cells = self._people[scan.participant_id].row(scan.session_id or "", label_column)
        return cells | self._protocols.get(scan, {})

    def has_row(self, scan: Scan) -> bool:
        return self._people[scan.participant_id].has_row(scan.session_id or "")

    def kind(self, column: str, cells: Iterable[str | None] | None = None) -> Kind:
        """Whether a column is a number or a category, judged by ``cells`` or else by those of all scans."""
        if cells is None:
            cells = [self.row(scan).get(column) for scan in self._all_scans]
        described = (rows.table.sidecar.get(column) for p in self._people.values() for rows in p.labels)
        return column_kind(column, cells, next(filter(None, described), None))

    def timeline(self, scans: Sequence[Scan]) -> Timeline:
        """The order and times of one or more scans of one person."""
        return self._people[scans[0].participant_id].chronology.timeline(scans)

    def orderable(self, scans: Sequence[Scan]) -> list[Scan]:
        """As many of one person's scans as can be put in a known order."""
        order = self._people[scans[0].participant_id].chronology
        chain = order.longest_chain(scan.session_id or "" for scan in scans)
        return [scan for scan in self.timeline(scans).scans if (scan.session_id or "") in chain]

    def visit_number(self, scan: Scan) -> int:
        """A key to sort a person's scans by: 0 for the earliest visit, which may be one without a scan."""
        return self._people[scan.participant_id].chronology.sessions.index(scan.session_id or "")

    def history(self, scan: Scan, label_column: str = "diagnosis") -> list[tuple[float | None, Row]]:
        """Years after ``scan`` (None if unknown) and the row, for each visit, scanned or not."""
        return self._people[scan.participant_id].history(scan.session_id or "", label_column)

    @property
    def without_scans(self) -> list[str]:
        """Participants, or their visits, that have a row but no scan."""
        known = {self._main.key_of(name) for name in self._scans} if self._main else set()
        names = [key for key in (self._main.keys if self._main else ()) if key not in known]
        for name, person in self._people.items():
            scanned = {scan.session_id or "" for scan in self._scans[name]}
            visits = dict.fromkeys(session for rows in person.labels for session in rows.visits)
            names += [f"{name}_{session}" for session in visits if session not in scanned]
        return names

    def notices(self, all_scans: bool = True) -> list[str]:
        """All that a command should say about the tables. It quotes cells: print it, and never publish it.

        Unless ``all_scans`` of the dataset were given, rows without a scan are to be expected.
        """
        unmatched = self.unmatched() if all_scans and self.columns else [self.mismatch()]
        return [*filter(None, unmatched), *self.warnings()]

    def unmatched(self) -> list[str]:
        """Lines that report scans without a row, and rows without a scan."""
        found = {
            "Scans without a row": [scan.name for scan in self._all_scans if not self.has_row(scan)],
            "Rows without a scan": self.without_scans,
        }
        lines = [f"{kind}: {counted(names)}." for kind, names in found.items() if names]
        return [*lines, *filter(None, [self.mismatch()])]

    def mismatch(self) -> str:
        """If the table has rows and none is a scan's, a line with an identifier from each side."""
        scans = self._all_scans
        if not self._main or not scans or any(map(self.has_row, scans)) or not (rows := self.without_scans):
            return ""
        for scan in scans:
            if visits := [row for row in rows if row.startswith(f"{scan.participant_id}_")]:
                return (
                    f"No visit matches: the table has '{visits[0]}' where the scans have '{scan.name}'. "
                    f"A row needs the scan's session_id, or a date within {WINDOW_DAYS} days of that in "
                    "scans.tsv or sessions.tsv."
                )
        return (
            f"No identifier matches: {self._main.name} has '{rows[0]}' where the scans have "
            f"'{scans[0].participant_id}'. Identifiers are compared as text."
        )

    def warnings(self) -> list[str]:
        """Values that were not used, and visits of unknown time. They quote cells: never publish them."""
        lines = [*list(self._faults)[:_MOST_FAULTS], *self._unused_values()]
        if self._main and (unnamed := [f"line {line}" for line in self._main.unnamed_lines]):
            lines.append(f"Rows of {self._main.name} without an identifier, not used: {counted(unnamed)}.")
        if advice := {name: text for name, person in self._people.items() if (text := person.order_advice())}:
            lines.append(
                f"People with visits of unknown order: {counted(list(advice))}. A visit takes a diagnosis or "
                "an age from the participant's row only if it is known to be the first. "
                + next(iter(advice.values()))
            )
        orders = {name: person.chronology for name, person in self._people.items()}
        if conflicts := {name: order.conflict for name, order in orders.items() if order.conflict}:
            lines.append(
                f"People whose dates, ages or session names disagree, and who get no rate: "
                f"{counted(list(conflicts))}. {' '.join(list(conflicts.values())[:_MOST_FAULTS])}"
            )
        return lines

    @property
    def _all_scans(self) -> list[Scan]:
        return [scan for scans in self._scans.values() for scan in scans]

    def _unused_values(self) -> Iterator[str]:
        """For each column, how many values were taken as missing, and the first of them."""
        faults: dict[str, dict[str, None]] = defaultdict(dict)
        for rows in (rows for person in self._people.values() for rows in person.labels):
            for entry in rows.entries:
                for column, fault in entry.unused.items():
                    faults[column][f"In {rows.table.name}, line {entry.line}, {fault}."] = None
        for column, found in faults.items():
            yield f"Values of {column} taken as missing: {len(found)}. {next(iter(found))}"

    @contextmanager
    def _optional(self) -> Iterator[None]:
        """For tables that the user did not name as the labels: a fault in them is only a warning."""
        try:
            yield
        except DatasetError as error:
            self._faults[f"{error} That table was not used."] = None

    def _read_person(self, name: str) -> PersonRecord:
        folders = [folder / name for folder in (self._dataset, self._source) if folder and folder.is_dir()]
        sessions = {scan.session_id or "" for scan in self._scans[name]}
        sessions.update(*map(_scanned_sessions, folders))
        scan_days: dict[str, Reading] = {}
        for folder, session in itertools.product(folders, sorted(sessions)):
            with self._optional():
                day, protocols = _read_scans_table(folder, session)
                self._protocols |= protocols
                if day:
                    scan_days.setdefault(session, day)
        others: list[PersonRows] = []
        if self._dataset:
            with self._optional():
                others = _read_rows(self._dataset, self._dataset_main, name, sessions, scan_days)
        days = {session: day for rows in others for session, day in rows.days.items()} | scan_days
        labels = _read_rows(self._source, self._main, name, sessions, days)
        return PersonRecord(name, sessions, scan_days, labels, others)


def _main_table(source: Path) -> Table | None:
    file = source / "participants.tsv" if source.is_dir() else source
    return read_table(file, "participant_id") if os.path.lexists(file) else None


def _read_rows(
    source: Path, main: Table | None, person: str, sessions: Collection[str], days: dict[str, Reading]
) -> list[PersonRows]:
    """The person's rows in ``main``, then those in their ``sessions.tsv``, matched to ``sessions``."""
    found = []
    days = {session: day for session in sessions if (day := date_in_name(session))} | days
    if os.path.lexists(file := source / person / f"{person}_sessions.tsv"):
        table = read_table(file, "session_id", (source / "participants.json", source / "sessions.json"))
        session_rows = gather_rows(person, table, table.keys, sessions)
        # These rows give the sessions their dates, so only a scan without a session is matched by date.
        match_rows(session_rows, sessions, {"": days[""]} if "" in days else {})
        found.append(session_rows)
        days = session_rows.days | days
    if main:
        found.insert(0, gather_rows(person, main, [main.key_of(person)], sessions))
        match_rows(found[0], sessions, days)
    return found


def _scanned_sessions(folder: Path) -> Iterator[str]:
    """The sessions in a person's folder that have a T1w or its results, or that cannot be looked into."""
    for place in (folder, *folder.glob("ses-*")):
        try:
            found = any(
                looks_like_t1w(file.name) or file.name.endswith(f"_{QC}")
                for file in (place / "anat").iterdir()
            )
        except OSError as error:
            found = place != folder and not isinstance(error, FileNotFoundError | NotADirectoryError)
        if found:
            yield "" if place == folder else place.name


def _read_scans_table(folder: Path, session: str) -> tuple[Reading | None, dict[Scan, Row]]:
    """The date of the session's first T1w, or else of its first scan of any kind, and each T1w's protocol."""
    of_session = folder / session / f"{folder.name}_{session}_scans.tsv"
    of_person = folder / f"{folder.name}_scans.tsv"
    if not (file := next(filter(os.path.lexists, (of_session, of_person)), None)):
        return None, {}
    table = read_table(file, "filename")
    paths = table.keys
    if file == of_person:  # It may list the scans of all sessions.
        paths = [path for path in paths if (Scan(Path(path).name).session_id or "") == session]
    days, protocols = [], {}
    for path in (path for path in paths if looks_like_t1w(Path(path).name)):
        for entry in table.entries([path], folder.name):
            days.append(entry.day)
            protocols[scan_of(Path(path))] = {
                c: entry.cells[c] for c in PROTOCOL_COLUMNS if entry.cells.get(c)
            }
    if "acq_time" in table.columns and not any(days):
        days = [entry.day for entry in table.entries(paths, folder.name)]
    return min(filter(None, days), default=None), protocols
