"""A participant's report: what goes into it, and when it is due. It imports little, to keep reruns fast."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from adflow import __version__
from adflow.bids import names
from adflow.bids.inputs import raw_source
from adflow.bids.locks import lock
from adflow.bids.names import Person, Scan, Unit, scans_with
from adflow.bids.products import CHANGE, stage_tables
from adflow.bids.publish import is_whole, retract
from adflow.bids.raw import Found, Selection, find_by_participant, scan_of
from adflow.bids.results import ERROR, NOT_RUN, Result, is_current
from adflow.cohort.labels import Labels
from adflow.errors import DatasetError, ScanError
from adflow.files import digest, remove_partials
from adflow.study.ratings import read_result
from adflow.study.times import TABLE_FAULT
from adflow.workflows.settings import Settings

_HEAD_BYTES = 1024
"""A report states its fingerprint within this many bytes of its start."""


@dataclass(frozen=True)
class Report:
    settings: Settings
    found: Found
    """The participant's raw files."""

    @property
    def path(self) -> Path:
        return self.settings.out_dir / f"{self.found.participant}.html"

    def results(self) -> dict[Path, Result]:
        """The result of each of the participant's raw files that this run or an earlier one has tried."""
        out_dir, bids_dir = self.settings.out_dir, self.settings.bids_dir
        files = [*self.found.files, *self.found.passed_over]
        own = sorted((file for file in files if scan_of(file).folder == file.parent), key=scan_of)
        results = {file: read_result(out_dir, scan_of(file), bids_dir) for file in own}
        return {file: result for file, result in results.items() if result.verdict != NOT_RUN}

    def leftovers(self) -> list[Scan]:
        """The participant's scans that have results, but are no longer in the raw dataset."""
        stored = scans_with(self.settings.out_dir, names.QC, self.found.participant)
        return [scan for scan in stored if not raw_source(self.settings.bids_dir, scan)]

    def fingerprint(self) -> str:
        """A digest of the small files that change whenever a stage's results do."""
        results, advice = self._shown()
        units: list[Unit] = [*(result.scan for result in results), Person(self.found.participant)]
        suffixes = [suffix for table in stage_tables().values() for suffix in (table, names.sidecar(table))]
        files = [unit.path(self.settings.out_dir, suffix) for unit in units for suffix in suffixes]
        contents = [(file.name, file.read_bytes()) for file in files if file.exists()]
        verdicts = [
            (result.scan.name, result.verdict, result.reasons, result.rating_notice) for result in results
        ]
        return digest((__version__, contents, verdicts, advice, self.leftovers()))

    def is_current(self) -> bool:
        return self.fingerprint().encode() in _head(self.path) and is_whole(self.path)

    def write(self) -> None:
        from adflow.reports.participant import write_participant_page

        # Taken first: if another job changes a result meanwhile, the page counts as out of date.
        fingerprint = self.fingerprint()
        results, advice = self._shown()
        write_participant_page(
            self.path, self.settings.bids_dir, results, self.leftovers(), fingerprint, advice
        )

    def tidy(self, token: str = "") -> None:
        """Remove what a killed :meth:`write` left. This lists the whole output folder."""
        remove_partials(self.settings.out_dir, self.path.name.__eq__)
        remove_partials(self.settings.out_dir / self.found.participant / "figures", lambda _: True)

    def _shown(self) -> tuple[list[Result], str]:
        """The results, earliest first, and advice if the order or the times of usable scans are unknown."""
        results, advice, settings = list(self.results().values()), "", self.settings
        if len({result.scan.session_id for result in results}) > 1:
            try:
                table = Labels(
                    settings.labels or settings.bids_dir, [r.scan for r in results], settings.bids_dir
                )
                results.sort(key=lambda result: table.visit_number(result.scan))
                usable = [result.scan for result in results if result.usable]
                advice = table.timeline(usable).advice if usable else ""
            except DatasetError:  # It may quote a cell, and the command has printed it.
                advice = TABLE_FAULT
        refused = (Result(Scan(name), ERROR, cause) for name, cause in sorted(self.found.refused.items()))
        return [*results, *refused], advice


def update_rated_reports(settings: Settings, results: Sequence[Result]) -> None:
    """At the group level, rewrite the reports that a rating affects, and remove outdated change results."""
    people = {result.scan.participant_id for result in results if result.overruled or result.rating_notice}
    people |= {
        name for name in {r.scan.participant_id for r in results} if _shows_rating(settings.out_dir, name)
    }
    for found in find_by_participant(settings.bids_dir, Selection(sorted(people))) if people else ():
        report = Report(settings, found)
        with lock(settings.out_dir, report.path.name, report.tidy), suppress(ScanError):
            if not is_current(settings.out_dir, Person(found.participant), CHANGE, report.results().values()):
                retract(settings.out_dir, Person(found.participant), CHANGE)
            if report.path.exists() and not report.is_current():
                report.write()


def _shows_rating(out_dir: Path, person: str) -> bool:
    return b'name="rated"' in _head(out_dir / f"{person}.html")


def _head(page: Path) -> bytes:
    if not page.is_file():
        return b""
    with page.open("rb") as file:
        return file.read(_HEAD_BYTES)
