"""Handing scans to a few threads, each of which waits for a worker process."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path
from queue import SimpleQueue

from adflow.bids.raw import Found, merge
from adflow.run.progress import Progress, ScanOutcome
from adflow.run.runner import Runner
from adflow.run.table_notices import table_notices
from adflow.workflows.settings import Settings


@dataclass(frozen=True)
class _Task:
    source: Path
    found: Found
    """All of the person's files."""
    ended: Iterator[int]
    """Counts, from 1, the person's tasks that have ended."""


class _BusyError(Exception):
    """Another job holds the scan's lock."""


def announce(progress: Progress, found: Found, settings: Settings) -> None:
    total = len(found.files) + len(found.refused)
    lines = [f"Found {total} T1w scan{'' if total == 1 else 's'}. Engine: {settings.engine}."]
    lines += [f"{person} has no matching T1w: skipped." for person in found.without_t1w]
    progress.begin(total, "\n".join([*lines, *found.unused_notices]))
    if notices := table_notices(settings, found):
        progress.say("\n".join(notices), logged="Notices about the tables were shown, and are not logged.")


def process_all(runner: Runner, listing: Iterable[Found], threads: int) -> list[ScanOutcome]:
    """The first scans are under way while the rest are being listed."""
    tasks: SimpleQueue[_Task | None] = SimpleQueue()

    def enqueue(found: Found) -> Found:
        ended = itertools.count(1)
        for source in (*map(Path, found.refused), *found.files):
            tasks.put(_Task(source, found, ended))
        return found

    pool = ThreadPoolExecutor(threads)
    try:
        serving = [pool.submit(_serve, runner, tasks) for _ in range(threads)]
        announce(runner.progress, merge(map(enqueue, listing)), runner.settings)
        tasks.put(None)
        outcomes = [outcome for thread in as_completed(serving) for outcome in thread.result()]
        return sorted(outcomes, key=lambda outcome: outcome.name)
    finally:
        runner.stopped.set()
        tasks.put(None)
        pool.shutdown(wait=False)


def _serve(runner: Runner, tasks: SimpleQueue[_Task | None]) -> list[ScanOutcome]:
    outcomes, later = [], []
    while (task := tasks.get()) and not runner.stopped.is_set():
        try:
            outcomes.append(_process(runner, task, _leave_for_later))
        except _BusyError:
            runner.progress.say(
                f"Another job is processing {task.source.name}. This job will wait for it at the end."
            )
            later.append(task)
    tasks.put(None)  # for the next thread
    return outcomes + [_process(runner, task, runner.wait) for task in later if not runner.stopped.is_set()]


def _leave_for_later() -> None:
    raise _BusyError


def _process(runner: Runner, task: _Task, wait: Callable[[], None]) -> ScanOutcome:
    """Process a scan. After a person's last scan come their stages and report, whose errors it gets too."""
    found = task.found
    outcome = runner.scan(task.source, found.refused.get(str(task.source)), wait)
    is_persons_last = next(task.ended) == len(found.files) + len(found.refused)
    if is_persons_last and (cause := runner.person(found)):
        runner.progress.say(f"{outcome.name}: {cause}")
        return replace(outcome, error="; ".join(filter(None, [outcome.error, cause])))
    return outcome
