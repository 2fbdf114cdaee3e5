"""The order and times of a person's scans, from the study's tables."""

from collections.abc import Sequence
from pathlib import Path

from adflow.anatomy.change.course import Times, sessions
from adflow.bids.names import Scan
from adflow.bids.results import Result, mixed_methods
from adflow.cohort.labels import Labels
from adflow.errors import DatasetError
from adflow.study.labels import open_labels

TABLE_FAULT = "The order of the visits is unknown: a table has a fault, which the terminal showed."


def can_compare(results: Sequence[Result]) -> bool:
    """Whether these usable results of one person are of two or more sessions, and of one method."""
    return sessions(r.scan for r in results) > 1 and not mixed_methods(r.made for r in results)


def read_times(bids_dir: Path, labels: Path | None, scans: Sequence[Scan]) -> Times:
    """A faulty table leaves the order unknown. Its error may quote a cell, and the commands print it."""
    if not scans:
        return Times()
    try:
        return times_in(open_labels(bids_dir, labels, scans), scans, named=labels is not None)
    except DatasetError:
        return Times(advice=TABLE_FAULT)


def times_in(table: Labels, scans: Sequence[Scan], named: bool) -> Times:
    line = table.timeline(table.orderable(scans))
    years = {scan: round(years, 4) for scan in line.scans if (years := line.years(scan)) is not None}
    source, advice = "labels" if named else "dataset", table.timeline(scans).advice
    return Times(tuple(line.scans), years, line.timed_by, source, advice).only(scans)
