"""Deciding when a participant's report is due. This runs in the parent process, and imports little."""

import glob
import hashlib
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adflow import __version__
from adflow.bids import names
from adflow.bids.claims import claim, pause
from adflow.bids.derivatives import error_note
from adflow.bids.names import Scan
from adflow.bids.raw import Found, scan_of
from adflow.errors import ScanError
from adflow.files import remove_partials

_HEAD_BYTES = 1024
"""A report states its fingerprint within this many bytes of its start."""


@dataclass(frozen=True)
class Report:
    out_dir: Path
    participant: str
    refused: Mapping[str, str]
    """The participant's files that were never taken up, with the cause."""
    raw_scans: Sequence[Scan] | None = None
    """All of the participant's, if they are known. Else everyone's error notes have to be listed."""

    @property
    def path(self) -> Path:
        return self.out_dir / f"{self.participant}.html"

    def scans(self) -> list[Scan]:
        """All of the participant's scans that have results or an error, whichever run they are from."""
        person, ending = glob.escape(self.participant), f"_{names.QC}"
        tables = (self.out_dir / self.participant).glob(f"**/anat/{person}*{ending}")
        if self.raw_scans is None:
            notes = error_note(self.out_dir, Scan(self.participant)).parent.glob(f"{person}[_.]*")
        else:
            notes = (note for scan in self.raw_scans if (note := error_note(self.out_dir, scan)).exists())
        found = {table.name.removesuffix(ending) for table in tables} | {note.stem for note in notes}
        return sorted(map(Scan, found))

    def fingerprint(self) -> str:
        """A digest of the small files that change whenever a scan's results do."""
        tables = (names.QC, names.PREDICTIONS)
        files = [
            file
            for scan in self.scans()
            for file in (
                error_note(self.out_dir, scan),
                *(scan.path(self.out_dir, ending) for ending in (*tables, *map(names.sidecar, tables))),
            )
        ]
        contents = [(file.name, file.read_bytes()) for file in files if file.exists()]
        return hashlib.sha256(
            repr((__version__, contents, sorted(self.refused.items()))).encode()
        ).hexdigest()

    def is_current(self) -> bool:
        if not self.path.is_file():
            return False
        with self.path.open("rb") as file:
            return self.fingerprint().encode() in file.read(_HEAD_BYTES)

    def write(self) -> None:
        from adflow.reports.participant import write_participant_page

        write_participant_page(self)

    def tidy(self) -> None:
        """Remove what a killed :meth:`write` left. This lists the whole output folder."""
        remove_partials(self.out_dir, self.path.name.__eq__)


class PendingReports:
    """Counts down each participant's selected scans, from any thread."""

    def __init__(self, out_dir: Path, found: Found, wait: Callable[[], None] = pause) -> None:
        """``wait`` is called for as long as another job is writing a report that is due."""
        self._out_dir, self._found, self._wait, self._lock = out_dir, found, wait, threading.Lock()
        self._left = Counter(map(_participant, [*found.refused, *(file.name for file in found.files)]))

    def ended(self, file_name: str, call: Callable[..., Any]) -> str | None:
        """After a participant's last scan, have ``call`` write the report. Returns why it could not."""
        person = _participant(file_name)
        with self._lock:
            self._left[person] -= 1
            if self._left[person]:
                return None
        refused = {name: cause for name, cause in self._found.refused.items() if _participant(name) == person}
        scans = map(scan_of, [*self._found.files, *self._found.passed_over])
        report = Report(self._out_dir, person, refused, [s for s in scans if s.participant_id == person])
        try:
            with claim(self._out_dir, report.path.name, lambda _: report.tidy(), self._wait):
                try:
                    if not report.is_current():
                        call(report.write)
                except (ScanError, KeyboardInterrupt):  # Its worker may have been killed.
                    report.tidy()
                    raise
        except Exception as error:  # Whatever goes wrong with one report, the other scans finish.
            return (
                f"the report {report.path.name} was not written: {getattr(error, 'strerror', None) or error}"
            )
        return None


def _participant(file_name: str) -> str:
    return scan_of(Path(file_name)).participant_id
