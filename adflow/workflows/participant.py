"""The participant level: every selected scan, several side by side."""

import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from adflow.bids import names
from adflow.bids.derivatives import check_output_folder, error_note, write_dataset_files
from adflow.bids.raw import Found, find_t1w, scan_of
from adflow.bids.tsv import MISSING, read_tsv
from adflow.engines.spm_program import require_spm
from adflow.errors import AdflowError
from adflow.files import write_text
from adflow.models.folder import check_models
from adflow.reports.pending import PendingReports
from adflow.workflows import execute
from adflow.workflows.progress import Progress, without_folders
from adflow.workflows.resources import allocated_gb, count_workers
from adflow.workflows.resume import Planner
from adflow.workflows.settings import Settings
from adflow.workflows.worker import Worker


@dataclass(frozen=True)
class Outcome:
    name: str
    error: str | None = None
    verdict: str | None = None
    predictions: tuple[str, ...] = ()
    skipped: bool = False


def run_participants(settings: Settings) -> list[Outcome]:
    """Process the selected scans. One that fails is named with its cause, and the others finish."""
    check_models(settings.models, settings.engine)
    if settings.engine == "spm":
        require_spm(settings.spm_command, settings.work_dir)
    plugin = execute.read_plugin(settings.plugin_file)
    memory = settings.mem_gb or allocated_gb()
    workers = [
        Worker()
        for _ in range(count_workers(settings.nprocs, settings.omp_nthreads, memory, settings.engine))
    ]
    try:
        if settings.nprocs > 1 and not settings.dry_run:
            workers[0].start(execute.warm_up)
        found = find_t1w(settings.bids_dir, settings.selection)
        check_output_folder(settings.out_dir, settings.bids_dir, settings.engine)
        progress = _begin(settings, found)
        if settings.dry_run:
            progress.close()
            progress.say("".join(f"{file}\n" for file in found.files) + "Dry run: only logs/ was written.")
            return []
        outcomes = _Run(settings, plugin, progress, workers).all(found)
    finally:
        for worker in workers:
            worker.close()
    progress.close()
    progress.say(_summary(outcomes, settings))
    return outcomes


def _begin(settings: Settings, found: Found) -> Progress:
    from adflow.workflows.provenance import write_methods, write_settings

    write_dataset_files(settings.out_dir, settings.bids_dir, settings.engine)
    if settings.work_dir:
        settings.work_dir.mkdir(parents=True, exist_ok=True)
    total = len(found.files) + len(found.refused)
    progress = Progress(total, write_settings(settings) / "log.txt")
    progress.say(f"Found {total} T1w scan{'s' * (total != 1)}. Engine: {settings.engine}.")
    for notice in [
        *(f"{person} has no matching T1w: skipped." for person in found.without_t1w),
        *write_methods(settings),
    ]:
        progress.say(notice)
    return progress


class _Run:
    """Each of a few threads takes the next scan, and waits for a worker process to do it."""

    def __init__(
        self, settings: Settings, plugin: dict[str, Any], progress: Progress, workers: list[Worker]
    ) -> None:
        self._settings, self._plugin, self._progress, self._workers = settings, plugin, progress, workers
        self._planner = Planner(settings)
        self._idle: SimpleQueue[Worker] = SimpleQueue()

    def all(self, found: Found) -> list[Outcome]:
        reports = PendingReports(self._settings.out_dir, found)
        workers = self._workers[: max(len(found.files), 1)]
        threads = min(
            self._settings.omp_nthreads or self._settings.nprocs // len(workers), self._settings.nprocs
        )
        for worker in workers:
            self._idle.put(worker)
        refused = [self._report(reports, self._failed(*item)) for item in found.refused.items()]
        pool = ThreadPoolExecutor(len(workers))
        try:
            ended = pool.map(lambda source: self._report(reports, self._one(source, threads)), found.files)
            return refused + list(ended)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _one(self, source: Path, threads: int) -> Outcome:
        settings, scan, started = self._settings, scan_of(source), time.monotonic()
        note = error_note(settings.out_dir, scan)
        worker = self._idle.get()
        try:
            if job := self._planner.plan(source):
                with tempfile.TemporaryDirectory(prefix=f"{scan.name}-", dir=settings.work_dir) as work:
                    worker.call(execute.run_job, settings, job, threads, Path(work), self._plugin)
            note.unlink(missing_ok=True)
        except (AdflowError, OSError) as error:
            sys.stderr.writelines(getattr(error, "__notes__", []))
            with suppress(OSError):
                write_text(note, without_folders(f"{error}\n"))
            return self._failed(source.name, str(error))
        finally:
            self._idle.put(worker)
        (qc,) = read_tsv(scan.path(settings.out_dir, names.QC))
        rows = read_tsv(scan.path(settings.out_dir, names.PREDICTIONS)) if settings.models else []
        rows = rows[: len(settings.models)]
        reasons = "" if qc["reasons"] == MISSING else f" ({qc['reasons']})"
        took = f"{time.monotonic() - started:.1f} s" if job else "already done"
        found = [f"QC {qc['verdict']}{reasons}", *(_prediction(row, with_number=True) for row in rows), took]
        self._progress.step(f"{scan.name}: {'; '.join(found)}", important=qc["verdict"] == "fail")
        return Outcome(source.name, None, qc["verdict"], tuple(map(_prediction, rows)), skipped=not job)

    def _report(self, reports: PendingReports, outcome: Outcome) -> Outcome:
        """Write the participant's report if this was their last scan, which fails if the report does."""
        worker = self._idle.get()
        try:
            cause = reports.ended(outcome.name, worker.call)
        finally:
            self._idle.put(worker)
        if cause is None:
            return outcome
        self._progress.say(f"{outcome.name}: {cause}")
        return replace(outcome, error="; ".join(filter(None, [outcome.error, cause])))

    def _failed(self, name: str, cause: str) -> Outcome:
        self._progress.step(f"{name} was not processed: {cause}", important=True)
        return Outcome(name, cause)


def _prediction(row: dict[str, str], with_number: bool = False) -> str:
    if row["status"] != "ok":
        return f"{row['model']}: no prediction ({row['status']})"
    number = f" (p = {float(row['p_' + row['predicted']]):.2f})" if with_number else ""
    return f"{row['model']}: {row['predicted']}{number}"


def _summary(outcomes: list[Outcome], settings: Settings) -> str:
    done = [outcome for outcome in outcomes if not outcome.error]
    verdicts = Counter(outcome.verdict for outcome in done)
    predictions = Counter(prediction for outcome in done for prediction in outcome.predictions)
    earlier = sum(outcome.skipped for outcome in done)
    lines = [
        f"Finished {len(done)} of {len(outcomes)} scans{f' ({earlier} in an earlier run)' * bool(earlier)}. "
        f"QC: {', '.join(f'{verdicts[verdict]} {verdict}' for verdict in ('pass', 'warn', 'fail'))}."
    ]
    if predictions:
        counts = ", ".join(f"{name} ×{count}" for name, count in sorted(predictions.items()))
        lines.append(f"Predictions, for research and not diagnosis: {counts}.")
    lines += [f"Not processed: {outcome.name}: {outcome.error}" for outcome in outcomes if outcome.error]
    return "\n".join([*lines, f"Results are in '{settings.out_dir}'"])
