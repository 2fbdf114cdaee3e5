"""Rates of change, and the group's two tables of change."""

import csv
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from adflow.anatomy.change.course import COLUMNS, Row, Times, stored_times, with_times
from adflow.bids import names
from adflow.bids.names import Person, Scan, counted
from adflow.bids.products import CHANGE
from adflow.bids.provenance import read_provenance
from adflow.bids.results import Result, is_current
from adflow.bids.tsv import MISSING, read_tsv, write_sidecar, write_tsv
from adflow.cohort.labels import Labels
from adflow.cohort.timeline import WHOLE_AGES
from adflow.errors import DatasetError
from adflow.study.ratings import read_result
from adflow.study.times import can_compare, times_in

RATE_COLUMNS = (
    "participant_id",
    "region",
    "scans",
    "years",
    "percent_per_year",
    "scale",
    "flags",
    "timed_by",
)
CHANGE_TABLE, RATES_TABLE = "group_change.tsv", "group_rates.tsv"

_NUMBERS = ("years", "volume_ml", "change_percent")
_SHORT_YEARS = 0.4
_MOST_LISTED = 10


@dataclass(frozen=True)
class GroupChange:
    rows: list[Row] = field(default_factory=list)
    """Of ``group_change.tsv``."""
    rates: list[Row] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def read_change(out_dir: Path, person: Person, results: Iterable[Result]) -> list[Row]:
    """The rows of a person's table. There are none if it is damaged, or not of these results."""
    if is_current(out_dir, person, CHANGE, results):
        with suppress(OSError, ValueError, LookupError, TypeError, csv.Error):
            return [_parsed(row) for row in read_tsv(person.path(out_dir, names.CHANGE))]
    return []


def _parsed(row: Mapping[str, str]) -> Row:
    cells = {column: None if row[column] == MISSING else row[column] for column in COLUMNS}
    return cells | {column: float(row[column]) for column in _NUMBERS if cells[column] is not None}


def rates(rows: Sequence[Row]) -> list[Row]:
    """From one person's rows, a row for each region: the least-squares slope of its log volume."""
    times, by_region = stored_times(rows), defaultdict(list)
    for row in rows:
        by_region[row["region"]].append(row)
    weights = times.slope_weights()
    span = max(times.years.values()) if weights else None
    doubts = {
        "the interval is under five months": span and span < _SHORT_YEARS,
        "the interval is from ages in whole years, and may be wrong by a year": span
        and times.timed_by == WHOLE_AGES,
    }
    found = []
    for own in by_region.values():
        volumes = {Scan(row["scan"]): row["volume_ml"] for row in own}
        rate = None
        if weights and all(volumes.get(scan) for scan in weights):
            slope = sum(weight * math.log(volumes[scan]) for scan, weight in weights.items())
            rate = round(100 * math.expm1(min(slope, 100)), 3) + 0.0
        flags = "; ".join(filter(None, [own[0]["flags"], *filter(doubts.get, doubts)]))
        cells = {"scans": len(weights or own), "years": span, "percent_per_year": rate, "flags": flags}
        found.append({column: (own[0] | cells)[column] for column in RATE_COLUMNS})
    return found


def gather_change(
    out_dir: Path, bids_dir: Path, labels: Path | None, pooled: Sequence[Result]
) -> GroupChange:
    """Everyone's change over the scans in ``pooled``, with the times that the tables now give."""
    by_person = defaultdict(list)
    for result in pooled:
        if not result.images_withheld:
            by_person[result.scan.person].append(result)
    people = {person: own for person, own in by_person.items() if can_compare(own)}
    if not people:
        return GroupChange()
    try:
        table = Labels(labels or bids_dir, [r.scan for own in people.values() for r in own], bids_dir)
    except DatasetError:  # The command names the fault.
        table = None
    group, missing, retimed = GroupChange(), [], []
    for person, own in people.items():
        scans = [result.scan for result in own]
        stored = read_change(out_dir, person, _inputs(out_dir, bids_dir, person, own))
        rows = [row for row in stored if Scan(row["scan"]) in scans]
        if len({row["scan"] for row in rows}) < len(scans):
            missing.append(person.name)
            continue
        times = earlier = stored_times(stored).only(scans)
        if table and (labels or earlier.source != "labels"):
            times = times_in(table, scans, named=labels is not None)
        if not _agree(times, earlier) and any(row["volume_ml"] for row in rows):
            retimed.append(person.name)
        group.rows.extend(rows := with_times(rows, times))
        group.rates.extend(rates(rows))
    if missing:
        group.notices.append(
            f"People whose change is not measured, or is out of date: {counted(missing, _MOST_LISTED)}. "
            "Run the participant level."
        )
    if retimed:
        group.notices.append(
            "People whose own files were made with other visit times than the group's tables use: "
            f"{counted(retimed, _MOST_LISTED)}. Run the participant level with the same tables."
        )
    return group


def write_change_tables(out_dir: Path, group: GroupChange) -> None:
    """Without any rows there are no tables, and those of an earlier run are removed."""
    for name, rows, columns in (
        (CHANGE_TABLE, group.rows, COLUMNS),
        (RATES_TABLE, group.rates, RATE_COLUMNS),
    ):
        if rows:
            write_sidecar(write_tsv(out_dir / name, rows, columns))
        else:
            for file in (name, names.sidecar(name)):
                (out_dir / file).unlink(missing_ok=True)


def _inputs(out_dir: Path, bids_dir: Path, person: Person, own: Sequence[Result]) -> list[Result]:
    """The results from which the person's table was made, also those that the group leaves out."""
    made, known = read_provenance(out_dir, person, CHANGE), {result.scan.name: result for result in own}
    return (
        [known.get(name) or read_result(out_dir, Scan(name), bids_dir) for name in made.inputs]
        if made
        else []
    )


def _agree(first: Times, second: Times) -> bool:
    same = first.order == second.order and first.years.keys() == second.years.keys()
    return same and all(abs(years - second.years[scan]) < 1e-3 for scan, years in first.years.items())
