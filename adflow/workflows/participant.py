"""The participant level: every selected scan, several side by side."""

import shutil
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from adflow.bids import names
from adflow.bids.derivatives import check_output_folder, error_note, is_finished, write_dataset_files
from adflow.bids.raw import Found, find_t1w, scan_of
from adflow.engines.spm_program import require_spm
from adflow.errors import AdflowError, DatasetError
from adflow.files import write_text
from adflow.models.folder import check_models
from adflow.reports.pending import PendingReports
from adflow.reports.results import read_result
from adflow.workflows import execute
from adflow.workflows.plugin import read_plugin
from adflow.workflows.progress import Progress, without_folders
from adflow.workflows.provenance import write_methods, write_settings
from adflow.workflows.resources import GPU_WORKER_GB, allocated_gb, count_workers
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
    plugin = read_plugin(settings.plugin_file)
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
        if settings.dry_run:
            _dry_run(settings, found)
            return []
        usable = _within_gpu(workers, settings.device)
        write_dataset_files(settings.out_dir, settings.bids_dir, settings.engine)
        progress = _begin(settings, found, write_settings(settings))
        outcomes = _Run(settings, plugin, progress, usable).all(found)
    finally:
        for worker in workers:
            worker.close()
    progress.close()
    progress.say(_summary(outcomes))
    print(f"Results are in '{settings.out_dir}'")
    return outcomes


def _within_gpu(workers: list[Worker], device: str) -> list[Worker]:
    """Those of the workers that the GPU, if one is used, has memory for."""
    maybe = device == "cuda" or (device == "auto" and shutil.which("nvidia-smi"))
    free_gb = workers[0].call(execute.free_gpu_gb, device) if maybe else None
    return workers if free_gb is None else workers[: max(int(free_gb / GPU_WORKER_GB), 1)]


def _begin(settings: Settings, found: Found, run_folder: Path) -> Progress:
    total = len(found.files) + len(found.refused)
    progress = Progress(total, run_folder / "log.txt")
    progress.say(f"Found {total} T1w scan{'s' * (total != 1)}. Engine: {settings.engine}.")
    for person in found.without_t1w:
        progress.say(f"{person} has no matching T1w: skipped.")
    return progress


def _dry_run(settings: Settings, found: Found) -> None:
    run_folder = write_settings(settings)
    progress = _begin(settings, found, run_folder)
    progress.close()
    # The methods that describe existing results are not replaced by those of a run that never happens.
    logs = run_folder if any(settings.out_dir.glob("sub-*")) else settings.out_dir / "logs"
    refused = (f"{name} would be refused: {cause}" for name, cause in found.refused.items())
    for line in [*map(str, found.files), *refused, *write_methods(settings, logs)]:
        progress.say(line)
    print(f"Dry run: nothing was processed. The methods and graph are in '{logs}'")


class _Run:
    """Each of a few threads takes the next scan, and waits for a worker process to do it."""

    def __init__(
        self, settings: Settings, plugin: dict[str, Any], progress: Progress, workers: list[Worker]
    ) -> None:
        self._settings, self._plugin, self._progress, self._workers = settings, plugin, progress, workers
        self._planner = Planner(settings)
        self._idle: SimpleQueue[Worker] = SimpleQueue()
        self._methods_due = threading.Semaphore()

    def all(self, found: Found) -> list[Outcome]:
        if self._settings.work_dir:
            self._settings.work_dir.mkdir(parents=True, exist_ok=True)
        if not (self._settings.out_dir / "logs/CITATION.md").exists():
            self._write_methods()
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

    def _write_methods(self) -> None:
        """Once a run, and not for one that computes nothing: its versions may not be the results'."""
        if self._methods_due.acquire(blocking=False):
            for notice in write_methods(self._settings, self._settings.out_dir / "logs"):
                self._progress.say(notice)

    def _one(self, source: Path, threads: int) -> Outcome:
        settings, scan, started = self._settings, scan_of(source), time.monotonic()
        note, job = error_note(settings.out_dir, scan), None
        worker = self._idle.get()
        try:
            job = self._planner.plan(source)
            if not (job and job.process):  # else it stays until new results replace those it hides
                note.unlink(missing_ok=True)
            if job:
                self._write_methods()
                with tempfile.TemporaryDirectory(prefix=f"{scan.name}-", dir=settings.work_dir) as work:
                    worker.call(execute.run_job, settings, job, threads, Path(work), self._plugin)
            return self._finished(source, f"{time.monotonic() - started:.1f} s" if job else None)
        except (AdflowError, OSError) as error:
            sys.stderr.writelines(getattr(error, "__notes__", []))
            # The note hides the scan's results, so it is not for a fault of a model or a table.
            sound = is_finished(settings.out_dir, scan, names.QC, job.image_fingerprint) if job else False
            if not sound and not isinstance(error, DatasetError):
                with suppress(OSError):
                    write_text(note, without_folders(f"{error}\n"))
            return self._failed(source.name, str(error))
        finally:
            self._idle.put(worker)

    def _finished(self, source: Path, took: str | None) -> Outcome:
        out_dir, models, scan = self._settings.out_dir, self._settings.models, scan_of(source)
        result = read_result(out_dir, scan)
        if not result.processed:
            raise DatasetError(result.reasons)
        rows = result.predictions[: len(models)]
        verdict = f"QC {result.verdict}" + f" ({result.reasons})" * bool(result.reasons)
        found = [verdict, *(_prediction(row, with_number=True) for row in rows), took or "already done"]
        self._progress.step(f"{scan.name}: {'; '.join(found)}", important=result.verdict == "fail")
        return Outcome(source.name, None, result.verdict, tuple(map(_prediction, rows)), skipped=not took)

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


def _summary(outcomes: list[Outcome]) -> str:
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
    return "\n".join(lines)
