"""What is known of the person in a scan, and when it was made: from a BIDS folder's tables, or one table."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from adflow.bids.names import QC, Scan, counted
from adflow.bids.raw import looks_like_t1w
from adflow.cohort.columns import Kind, column_kind
from adflow.cohort.person import WINDOW_DAYS, Person, Rows, gather_rows, match_rows
from adflow.cohort.session_names import date_in_name
from adflow.cohort.tables import Row, Table, read_table
from adflow.cohort.timeline import Reading, Timeline
from adflow.cohort.values import parse_number
from adflow.errors import DatasetError

ADULT = 18
"""Younger people get no percentile and no prediction, and train no model: the methods are for adults."""
_MOST_FAULTS = 3


def age_and_sex(bids_dir: Path, scan: Scan, labels: Path | None = None) -> tuple[float | None, str | None]:
    """The age in years and the sex (``M`` or ``F``) at one scan. No other person's folder is opened."""
    return demographics(Labels(labels or bids_dir, [scan], bids_dir).row(scan))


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
        self._main, self._dataset_main = _main_table(source), None
        with self._optional():
            self._dataset_main = _main_table(self._dataset) if self._dataset else None
        self._people = {name: self._read_person(name) for name in self._scans}
        self.columns = set(self._main.columns if self._main else ())
        self.columns.update(*(person.columns for person in self._people.values()))

    def row(self, scan: Scan, label_column: str = "diagnosis") -> Row:
        """The scan's cells, with age in years and sex as ``M`` or ``F``.

        The session's row wins, even where it is missing a value. Only a visit that is known to be the first
        takes ``label_column``, or any other finding, from the participant's row.
        """
        return self._people[scan.participant_id].row(scan.session_id or "", label_column)

    def has_row(self, scan: Scan) -> bool:
        return self._people[scan.participant_id].has_row(scan.session_id or "")

    def kind(self, column: str, cells: Iterable[str | None] | None = None) -> Kind:
        """Whether a column is a number or a category, judged by ``cells`` or else by those of all scans."""
        if cells is None:
            cells = [self.row(scan).get(column) for scans in self._scans.values() for scan in scans]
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

    def history(self, scan: Scan, label_column: str = "diagnosis") -> list[tuple[float, Row]]:
        """Years after ``scan``, and the row, for each of the person's timed visits, scanned or not."""
        person = self._people[scan.participant_id]
        times = person.chronology.years_from(scan.session_id or "")
        timed = sorted((name for name in person.chronology.sessions if name in times), key=times.__getitem__)
        return [(times[session], person.row(session, label_column)) for session in timed]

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
        unmatched = self.unmatched() if all_scans and self.columns else filter(None, [self.mismatch()])
        return [*unmatched, *self.warnings()]

    def unmatched(self) -> list[str]:
        """Lines that report scans without a row, and rows without a scan."""
        found = {
            "Scans without a row": [
                s.name for scans in self._scans.values() for s in scans if not self.has_row(s)
            ],
            "Rows without a scan": self.without_scans,
        }
        lines = [f"{kind}: {counted(names)}." for kind, names in found.items() if names]
        return [*lines, *filter(None, [self.mismatch()])]

    def mismatch(self) -> str:
        """If the table has rows and none is a scan's, a line with an identifier from each side."""
        scans = [scan for scans in self._scans.values() for scan in scans]
        if not self._main or not scans or any(map(self.has_row, scans)) or not (rows := self.without_scans):
            return ""
        scan = next((s for s in scans if any(r.visits for r in self._people[s.participant_id].labels)), None)
        if not scan:
            return (
                f"No identifier matches: {self._main.name} has '{rows[0]}' where the scans have "
                f"'{scans[0].participant_id}'. Identifiers are compared as text."
            )
        visit = next(row for row in rows if row.startswith(f"{scan.participant_id}_"))
        return (
            f"No visit matches: the table has '{visit}' where the scans have '{scan.name}'. A row needs the "
            f"scan's session_id, or a date within {WINDOW_DAYS} days of that in scans.tsv or sessions.tsv."
        )

    def warnings(self) -> list[str]:
        """Values that were not used, and visits of unknown order. They quote cells: never publish them."""
        unused: dict[str, dict[str, str]] = defaultdict(dict)
        for person in self._people.values():
            for rows in person.labels:
                for entry in rows.entries:
                    for column, fault in entry.unused.items():
                        unused[column][f"{rows.table.name}, line {entry.line}"] = fault
        lines = [
            f"Values of {column} taken as missing: {len(faults)}. In {place}, {fault}."
            for column, faults in unused.items()
            for place, fault in list(faults.items())[:1]
        ]
        advice = {name: text for name, person in self._people.items() if (text := person.order_advice(name))}
        if advice:
            lines.append(
                f"People with visits of unknown order: {counted(list(advice))}. A visit takes a diagnosis or "
                "an age from the participant's row only if it is known to be the first. "
                + next(iter(advice.values()))
            )
        conflicts = {name: text for name, p in self._people.items() if (text := p.conflict(name))}
        if conflicts:
            first = next(iter(conflicts.values()))
            lines.append(f"People with conflicting orders of visits: {counted(list(conflicts))}. {first}")
        return [*list(self._faults)[:_MOST_FAULTS], *lines]

    @contextmanager
    def _optional(self) -> Iterator[None]:
        """For tables that the user did not name as the labels: a fault in them is only a warning."""
        try:
            yield
        except DatasetError as error:
            self._faults[f"{error} That table was not used."] = None

    def _read_person(self, name: str) -> Person:
        folders = [folder / name for folder in (self._dataset, self._source) if folder and folder.is_dir()]
        sessions = {scan.session_id or "" for scan in self._scans[name]}.union(
            *map(_scanned_sessions, folders)
        )
        scan_days: dict[str, Reading] = {}
        for folder in folders:
            for session in sorted(sessions - scan_days.keys()):
                with self._optional():
                    scan_days |= _scan_day(folder, session)
        others: list[Rows] = []
        if self._dataset:
            with self._optional():
                others = _read_rows(self._dataset, self._dataset_main, name, sessions, scan_days)
        days = {session: day for rows in others for session, day in rows.days.items()} | scan_days
        return Person(sessions, scan_days, _read_rows(self._source, self._main, name, sessions, days), others)


def _main_table(source: Path) -> Table | None:
    file = source / "participants.tsv" if source.is_dir() else source
    return read_table(file, "participant_id") if os.path.lexists(file) else None


def _read_rows(
    source: Path, main: Table | None, person: str, sessions: Collection[str], days: dict[str, Reading]
) -> list[Rows]:
    """The person's rows in ``main``, then those in their ``sessions.tsv``, matched to ``sessions``."""
    found = []
    days = {session: day for session in sessions if (day := date_in_name(session))} | days
    if os.path.lexists(file := source / person / f"{person}_sessions.tsv"):
        table = read_table(file, "session_id", (source / "participants.json", source / "sessions.json"))
        found.append(own := gather_rows(person, table, table.keys, sessions))
        match_rows(own, sessions, {"": days[""]} if "" in days else {})
        days = own.days | days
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


def _scan_day(folder: Path, session: str) -> dict[str, Reading]:
    """By session, the date of its first T1w in ``scans.tsv``, or else of its first scan of any kind."""
    # The person's own file may list the scans of all sessions.
    own, shared = folder / session / f"{folder.name}_{session}_scans.tsv", folder / f"{folder.name}_scans.tsv"
    file = next(filter(os.path.lexists, (own, shared)), None)
    if not file or "acq_time" not in (table := read_table(file, "filename")).columns:
        return {}
    names = {key: key.rpartition("/")[2] for key in table.keys}
    keys = [key for key, name in names.items() if file == own or (Scan(name).session_id or "") == session]
    for candidates in ([key for key in keys if looks_like_t1w(names[key])], keys):
        if days := [entry.day for entry in table.entries(candidates, folder.name) if entry.day]:
            return {session: min(days)}
    return {}
