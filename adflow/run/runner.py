"""Bringing one scan, or one person, up to date while holding its lock."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from adflow.bids import publish
from adflow.bids.derivatives import error_note
from adflow.bids.inputs import memo_file
from adflow.bids.locks import kept_work_folder, lock, remove_work, work_folder
from adflow.bids.names import QC, Person, Scan
from adflow.bids.products import IMAGES
from adflow.bids.provenance import read_provenance
from adflow.bids.raw import Found, scan_of
from adflow.bids.results import Result, with_private
from adflow.bids.stored.masks import remember_own_mask
from adflow.errors import AdflowError, DatasetError, ScanError
from adflow.files import remove_partials, write_text
from adflow.models.folder import read_model
from adflow.run.execution import execute
from adflow.run.execution.pool import Pool
from adflow.run.logs import write_plan
from adflow.run.person import Report
from adflow.run.privacy import Mover, shareable
from adflow.run.progress import Progress, ScanOutcome
from adflow.run.resume import clear_person, clear_scan, plan_person, plan_scan
from adflow.study.ratings import read_result
from adflow.workflows.settings import Job, PersonJob, Settings

_CHANGED = "its input or settings changed"


class Runner:
    """Its methods may be called from several threads."""

    def __init__(self, settings: Settings, plugin: dict[str, Any], progress: Progress, pool: Pool) -> None:
        self.settings, self.progress, self._plugin, self._pool = settings, progress, plugin, pool
        self.stopped, self._first_job = threading.Event(), threading.Lock()
        self.mover = Mover(settings)
        self._models = {read_model(model).name for model in settings.models}
        self._results: dict[Path, Result] = {}
        """Of the scans whose person is still to come, so that each result is read once."""

    def wait(self) -> None:
        """Pause before trying another job's lock again."""
        if self.stopped.wait(0.2):
            raise KeyboardInterrupt

    def scan(self, source: Path, refusal: str | None, wait: Callable[[], None]) -> ScanOutcome:
        """Bring a scan up to date. ``wait`` is called for as long as another job holds its lock."""
        name, scan, out_dir = source.name, scan_of(source), self.settings.out_dir
        try:
            if refusal:
                raise ScanError(refusal)
            with lock(out_dir, scan.name, partial(self._tidy_scan, scan), wait) as token:
                self.mover.move(scan)
                clear_scan(self.settings, scan)
                seconds = self._update_scan(source, token)
                result = self._results[source] = read_result(out_dir, scan)
            if not result.processed:
                raise ScanError(result.reasons)
        except (AdflowError, OSError) as error:
            sys.stderr.writelines(getattr(error, "__notes__", []))
            # A table's fault may quote a cell, which the log must not.
            logged = "a table has a fault" if isinstance(error, DatasetError) else error
            start = f"{name} was not processed"
            self.progress.step(f"{start}: {error}", important=True, logged=f"{start}: {logged}")
            return ScanOutcome(name, str(error))
        predictions = with_private(result, self.settings.private).predictions
        asked_for = [row for row in predictions if row["model"] in self._models]
        outcome = ScanOutcome(name, None, result, asked_for, seconds)
        self.progress.step(
            outcome.line(with_predictions=True),
            important=result.verdict == "fail" or bool(result.rating_notice),
            logged=outcome.line(with_predictions=False),
        )
        return outcome

    def person(self, found: Found) -> str | None:
        """Run the person's own stages, and write their report. Returns what could not be done, and why."""
        person, causes = Person(found.participant), []
        known = {source: self._results.pop(source) for source in found.files if source in self._results}
        report = Report(self.settings, found, known)
        try:
            with lock(
                report.path.parent, report.path.name, partial(self._tidy_person, report), self.wait
            ) as token:
                if cause := self._update_person(person, report, token):
                    causes.append(f"the scans of {person.name} were not compared: {cause}")
                self._update_report(report)
        except Exception as error:  # Whatever goes wrong with one report, the other scans finish.
            cause = getattr(error, "strerror", None) or str(error)
            causes.append(f"the report {report.path.name} was not written: {cause}")
        return "; ".join(causes) or None

    def _update_scan(self, source: Path, token: str) -> float | None:
        """The seconds that the scan's job took, if it needed one.

        A scan's error note hides its results. So it is written only if the stored images cannot be trusted.
        """
        out_dir, scan = self.settings.out_dir, scan_of(source)
        note, has_current_images = error_note(out_dir, scan), False
        try:
            job = plan_scan(self.settings, source)
            new_images = (job.due or {}).get(IMAGES)
            if new_images is None:
                has_current_images = True
                note.unlink(missing_ok=True)
            else:  # The note goes when they are published.
                stored = read_provenance(out_dir, scan)
                has_current_images = stored is not None and stored.fingerprint == new_images.fingerprint
                remember_own_mask(out_dir, scan)
                if scan.path(out_dir, QC).exists() and not has_current_images:
                    self.progress.say(f"{scan.name} is processed again: {_CHANGED}.")
                    write_text(note, f"{_CHANGED}, and it has not been processed since\n")
            return self._run(job, token) if job.due else None
        except (AdflowError, OSError) as error:
            is_a_tables_fault = isinstance(error, DatasetError)
            if not has_current_images and not is_a_tables_fault:
                with suppress(OSError):
                    write_text(note, shareable(f"{error}\n"))
            raise

    def _update_person(self, person: Person, report: Report, token: str) -> str | None:
        try:
            job = plan_person(self.settings, person, report.results)
            clear_person(self.settings, job)
            if job.due:
                self._run(job, token)
        except (AdflowError, OSError) as error:
            sys.stderr.writelines(getattr(error, "__notes__", []))
            if isinstance(error, DatasetError):  # It may quote a cell, which the log must not.
                print(error, file=sys.stderr)
                return "a table has a fault"
            return str(error)
        return None

    def _update_report(self, report: Report) -> None:
        try:
            if not report.is_current():
                with self._pool.lend() as worker:
                    worker.call(report.write)
        except (ScanError, KeyboardInterrupt):  # Its worker may have been killed.
            report.tidy()
            raise

    def _run(self, job: Job | PersonJob, token: str) -> float:
        settings = self.settings
        try:
            with self._pool.lend() as worker, self._work_folder(job, token) as work:
                started = time.monotonic()
                worker.start(execute.warm_up)
                if self._first_job.acquire(blocking=False):
                    worker.call(write_plan, settings, settings.out_dir / "logs")
                worker.call(execute.run_job, settings, job, self._pool.threads, work, self._plugin)
                return time.monotonic() - started
        finally:  # The worker may have been killed.
            publish.tidy(settings.out_dir, job.unit)

    def _work_folder(self, job: Job | PersonJob, token: str) -> AbstractContextManager[Path]:
        if not self.settings.keep_work:
            return work_folder(self.settings.work_dir, token)
        name = "later" if isinstance(job, Job) else "person"
        if images := (job.due or {}).get(IMAGES):
            name = images.identity  # Nipype knows an input only by its size and date.
        folder = kept_work_folder(self.settings.work_dir, self.settings.out_dir) / job.unit.name / name
        folder.mkdir(parents=True, exist_ok=True)
        return nullcontext(folder)

    def _tidy_scan(self, scan: Scan, token: str) -> None:
        """Remove the files that a killed job left of this scan."""
        remove_work(self.settings.work_dir, token)
        publish.tidy(self.settings.out_dir, scan)
        for file in (memo_file(self.settings.out_dir, scan), error_note(self.settings.out_dir, scan)):
            remove_partials(file.parent, file.name.__eq__)

    def _tidy_person(self, report: Report, token: str) -> None:
        remove_work(self.settings.work_dir, token)
        publish.tidy(self.settings.out_dir, Person(report.path.stem))
        report.tidy()
