"""A participant's report: what goes into it, and when it is due. It imports little, to keep reruns fast."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from adflow import __version__
from adflow.bids import names
from adflow.bids.inputs import raw_source
from adflow.bids.locks import lock
from adflow.bids.names import Person, Scan, Unit, scans_with
from adflow.bids.products import CHANGE, stage_tables
from adflow.bids.publish import is_whole, retract
from adflow.bids.raw import Found, Selection, find_by_participant, scan_of
from adflow.bids.results import ERROR, NOT_RUN, Result, usable_images, with_private
from adflow.bids.stored.current import is_person_current, readable_rows
from adflow.errors import DatasetError, ScanError
from adflow.files import digest, remove_partials
from adflow.study.labels import open_labels
from adflow.study.ratings import read_result
from adflow.study.times import TABLE_FAULT
from adflow.workflows.settings import Settings

_HEAD_BYTES = 1024
"""A report states its fingerprint within this many bytes of its start."""


@dataclass(frozen=True)
class _Shown:
    results: list[Result]
    """Earliest first."""
    advice: str
    """Empty unless the order or the times of usable scans are unknown."""


@dataclass(frozen=True)
class Report:
    """A page in the output folder, and a fuller one in the private folder if results lie there."""

    settings: Settings
    found: Found
    """The participant's raw files."""
    known: Mapping[Path, Result] = field(default_factory=dict)
    """The results that have been read already, by their raw files."""

    @property
    def path(self) -> Path:
        return self.settings.out_dir / f"{self.found.participant}.html"

    @cached_property
    def results(self) -> dict[Path, Result]:
        """The result of each of the participant's raw files that this run or an earlier one has tried."""
        out_dir, bids_dir = self.settings.out_dir, self.settings.bids_dir
        files = [*self.found.files, *self.found.passed_over]
        well_placed = sorted((file for file in files if scan_of(file).folder == file.parent), key=scan_of)
        results = {
            file: self.known.get(file) or read_result(out_dir, scan_of(file), bids_dir)
            for file in well_placed
        }
        return {file: result for file, result in results.items() if result.verdict != NOT_RUN}

    def leftovers(self) -> list[Scan]:
        """The participant's scans that have results, but are no longer in the raw dataset."""
        stored = scans_with(self.settings.out_dir, names.QC, self.found.participant)
        return [scan for scan in stored if not raw_source(self.settings.bids_dir, scan)]

    def is_current(self) -> bool:
        pages = self._pages().items()
        return all(
            self.fingerprint(results).encode() in _head(page) and is_whole(page) for page, results in pages
        )

    def write(self) -> None:
        from adflow.reports.participant import write_participant_page

        out_dir, bids_dir = self.settings.out_dir, self.settings.bids_dir
        report = replace(self, known={})  # Another job may have changed a result.
        for page, results in report._pages().items():
            # Taken first: if another job changes a result meanwhile, the page counts as out of date.
            fingerprint, advice = report.fingerprint(results), report._shown.advice
            write_participant_page(page, out_dir, bids_dir, results, report.leftovers(), fingerprint, advice)

    def tidy(self, token: str = "") -> None:
        """Remove what a killed :meth:`write` left. This lists the whole output folder."""
        for folder in (self.settings.out_dir, self.settings.private):
            remove_partials(folder, self.path.name.__eq__)
        remove_partials(self.settings.out_dir / self.found.participant / "figures", lambda _: True)

    def fingerprint(self, results: Sequence[Result] = ()) -> str:
        """A digest of the small files that change with a page's results: by default, the shared page's."""
        out_dir, results = self.settings.out_dir, results or self._shown.results
        places: list[tuple[Unit, Path]] = [(r.scan, folder) for r in results for folder in r.folders(out_dir)]
        places.append((Person(self.found.participant), out_dir))
        suffixes = [suffix for table in stage_tables().values() for suffix in (table, names.sidecar(table))]
        files = [unit.path(folder, suffix) for unit, folder in places for suffix in suffixes]
        contents = [(file.name, file.read_bytes()) for file in files if file.exists()]
        verdicts = [(r.scan.name, r.verdict, r.reasons, r.rating_notice) for r in results]
        return digest((__version__, contents, verdicts, self._shown.advice, self.leftovers()))

    def _pages(self) -> dict[Path, list[Result]]:
        """The results that each page shows."""
        private, shared = self.settings.private, self._shown.results
        whole = [with_private(result, private) for result in shared]
        is_wanted = any(result.private for result in whole) or os.access(private / self.path.name, os.F_OK)
        has_private_page = is_wanted and os.access(private, os.W_OK)
        return {self.path: shared} | ({private / self.path.name: whole} if has_private_page else {})

    @cached_property
    def _shown(self) -> _Shown:
        results, advice = list(self.results.values()), ""
        if len({result.scan.session_id for result in results}) > 1:
            try:
                advice = self._sort(results)
            except DatasetError:  # It may quote a cell, and the command has printed it.
                advice = TABLE_FAULT
        refused = (Result(Scan(name), ERROR, cause) for name, cause in sorted(self.found.refused.items()))
        return _Shown([*results, *refused], advice)

    def _sort(self, results: list[Result]) -> str:
        """Put the earliest first, and return the advice. Without the labels, the stored order holds."""
        settings = self.settings
        if "labels" in settings.missing:
            rows = readable_rows(Person(self.found.participant).path(settings.out_dir, names.CHANGE))
            places = {name: place for place, name in enumerate(dict.fromkeys(row["scan"] for row in rows))}
            results.sort(key=lambda result: places.get(result.scan.name, len(places)))
            return ""
        table = open_labels(settings.bids_dir, settings.labels, [result.scan for result in results])
        results.sort(key=lambda result: table.visit_number(result.scan))
        usable = [result.scan for result in results if result.usable]
        return table.timeline(usable).advice if usable else ""


def update_reports(settings: Settings, results: Sequence[Result], moved: Collection[Scan]) -> None:
    """At the group level, rewrite the reports that a rating affects, and remove outdated change results.

    The reports of the scans whose results were ``moved`` to the private folder have gone with them.
    """
    out_dir, everyone = settings.out_dir, {result.scan.participant_id for result in results}
    pageless = {scan.participant_id for scan in moved if raw_source(settings.bids_dir, scan)}
    rated = {result.scan.participant_id for result in results if result.overruled or result.rating_notice}
    people = pageless | rated | {name for name in everyone if _shows_rating(out_dir, name)}
    for found in find_by_participant(settings.bids_dir, Selection(sorted(people))) if people else ():
        report, person = Report(settings, found), Person(found.participant)
        with lock(out_dir, report.path.name, report.tidy), suppress(ScanError):
            if not is_person_current(out_dir, person, CHANGE, usable_images(report.results.values())):
                retract(out_dir, person, CHANGE)
            if (report.path.exists() or person.name in pageless) and not report.is_current():
                report.write()


def _shows_rating(out_dir: Path, person: str) -> bool:
    return b'name="rated"' in _head(out_dir / f"{person}.html")


def _head(page: Path) -> bytes:
    if not page.is_file():
        return b""
    with page.open("rb") as file:
        return file.read(_HEAD_BYTES)
