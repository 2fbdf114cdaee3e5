"""The participant level: every selected scan, several side by side."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain
from pathlib import Path

from adflow.bids.derivatives import check_output_folder, write_dataset_files
from adflow.bids.locks import kept_work_folder
from adflow.bids.private import make_private_folder
from adflow.bids.raw import Found, find_by_participant, merge, scan_of
from adflow.bids.results import ERROR, Result
from adflow.bids.stored.options import Choices
from adflow.engines.registry import ENGINES, call_with
from adflow.models.folder import check_models
from adflow.run.execution.plugin import read_plugin
from adflow.run.execution.pool import Pool
from adflow.run.execution.resources import allocated_gb, count_workers
from adflow.run.execution.worker import Worker, first_worker
from adflow.run.guards import (
    check_private_results,
    check_same_dataset,
    check_same_method,
    check_work_folder,
    note_revision,
)
from adflow.run.logs import describe_study, update_methods, write_plan, write_settings
from adflow.run.progress import Progress, ScanOutcome, count_predictions, summarise
from adflow.run.queue import announce, process_all
from adflow.run.runner import Runner
from adflow.run.table_notices import check_labels, check_own_files
from adflow.stats.norms.file import read_norms
from adflow.workflows.settings import Settings
from adflow.workflows.stages import IMAGES_REVISION, has_private_results


def run_participants(
    settings: Settings, first: Worker | None = None, choices: Choices | None = None
) -> list[ScanOutcome]:
    """Process the selected scans. One that fails is named with its cause, and the others finish.

    ``first`` is a worker that the caller has already started. ``choices`` are remembered before any scan.
    """
    with ExitStack() as stack:
        workers = [stack.enter_context(closing(first or first_worker(settings)))]
        check_models(settings.models, settings.engine, settings.network_code)
        check_labels(settings)
        check_own_files(settings)
        check_private_results(settings)
        if check := ENGINES[settings.engine].check:
            settings = replace(settings, release=call_with(check, **vars(settings)))
        plugin = read_plugin(settings.plugin_file)
        listing, count = _checked_listing(settings)
        if settings.dry_run:
            _dry_run(settings, merge(listing))
            return []
        workers += [stack.enter_context(closing(Worker())) for _ in range(count - 1)]
        pool = Pool(workers, settings)
        if settings.device == "cuda":
            pool.open()  # A missing GPU is the run's error, not each scan's.
        if settings.keep_work:
            kept = kept_work_folder(settings.work_dir, settings.out_dir)
            print(f"Work files, which show the face, are kept in '{kept}'")
        write_dataset_files(settings.out_dir, settings.bids_dir, settings.engine, IMAGES_REVISION)
        if choices:
            choices.remember(settings.out_dir, settings.private_dir)
        progress = stack.enter_context(closing(Progress(write_settings(settings) / "log.txt")))
        runner = Runner(settings, plugin, progress, pool)
        outcomes = process_all(runner, listing, len(workers))
    progress.say(summarise(outcomes))
    if counts := count_predictions(outcomes):
        print(f"Predictions, for research and not diagnosis: {counts}.")
    for outcome in outcomes:
        if outcome.error:
            print(f"Not processed: {outcome.name}: {outcome.error}")
    _describe(settings, outcomes)
    if notice := note_revision(settings):
        progress.say(notice)
    for line in [*runner.mover.finish(), *_closing_lines(settings, outcomes, bool(runner.mover.scans))]:
        print(line)
    return outcomes


def _describe(settings: Settings, outcomes: list[ScanOutcome]) -> None:
    """Bring the methods text up to date. Only a run on the whole dataset may read enough to count."""
    out_dir, by_scan = settings.out_dir, {scan_of(Path(outcome.name)): outcome for outcome in outcomes}
    if settings.selection.is_everything:
        results = [outcome.result or Result(scan, ERROR) for scan, outcome in by_scan.items()]
        describe_study(settings, results)
    elif not (all(outcome.skipped for outcome in outcomes) and (out_dir / "logs/CITATION.md").exists()):
        update_methods(out_dir, by_scan)


def _closing_lines(settings: Settings, outcomes: list[ScanOutcome], has_moved: bool) -> Iterator[str]:
    norms = read_norms(settings.norms) if settings.norms else None
    has_older_norms = norms is not None and norms.study is not None and norms.revision < IMAGES_REVISION
    if settings.upgrade and (has_older_norms or "norms" in settings.missing):
        yield (
            "Norms that were fitted before the upgrade give no z-scores for its results. Fit yours again "
            "with `adflow-model norms`, as you did before, and name the new file with --norms."
        )
    had_results = any(outcome.skipped for outcome in outcomes) or (settings.out_dir / "group.html").exists()
    if has_moved or (had_results and settings.dropped & {"norms", "model", "atlas"}):
        yield "Run the group level before you share OUT_DIR, which may still show what was moved or removed."
    yield f"Results are in '{settings.out_dir}'"
    if has_private_results(settings):
        yield f"Those that may give away diagnoses, and the full reports, are in '{settings.private}'"


def _checked_listing(settings: Settings) -> tuple[Iterable[Found], int]:
    """Check that the run may go ahead. Returns each person's scans, and the number of workers to start."""
    rest = find_by_participant(settings.bids_dir, settings.selection)
    memory = settings.mem_gb or allocated_gb()
    count = count_workers(settings.nprocs, settings.omp_nthreads, memory, settings.engine)
    start, scans = [], 0  # enough of the listing to tell how many workers have anything to do
    while scans < count and (found := next(rest, None)):
        start.append(found)
        scans += len(found.files)
    check_output_folder(settings.out_dir, settings.bids_dir, settings.engine)
    check_work_folder(settings)
    check_same_dataset(settings, [*(found.participant for found in start), *settings.selection.people])
    return check_same_method(settings, chain(start, rest)), min(count, scans)


def _dry_run(settings: Settings, found: Found) -> None:
    run_folder = write_settings(settings)
    with closing(Progress(run_folder / "log.txt")) as progress:
        announce(progress, found, settings)
    # The methods that describe existing results are not replaced by those of a run that never happens.
    logs = run_folder if any(settings.out_dir.glob("sub-*")) else settings.out_dir / "logs"
    if has_private_results(settings):  # Their text gives the controls' ages, so whoever is older is ill.
        logs = make_private_folder(settings.out_dir, settings.private_dir) / "logs" / "runs" / run_folder.name
    refused = (f"{name} would be refused: {cause}" for name, cause in found.refused.items())
    write_plan(settings, logs, with_methods=True)
    for line in [*map(str, found.files), *refused]:
        progress.say(line)
    print(f"Dry run: nothing was processed. The methods and graph are in '{logs}'")
