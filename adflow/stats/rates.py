"""Rates of change, and the group's two tables of change."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from adflow.anatomy.change.course import COLUMNS, Row, Times, stored_times
from adflow.bids import names
from adflow.bids.names import Person, Scan, counted
from adflow.bids.results import Result
from adflow.bids.tsv import write_sidecar, write_tsv
from adflow.cohort.timeline import WHOLE_AGES
from adflow.study.change import Course, read_courses, split_flags
from adflow.study.flags import SEPARATOR, Flag
from adflow.study.measures import PLAIN, Measure
from adflow.study.table import Study

RATE_COLUMNS = (
    *("participant_id", "region", "scans", "years", "percent_per_year"),
    *("scale", "flags", "timed_by", "measured_by"),
)
CHANGE_TABLE, RATES_TABLE = "group_change.tsv", "group_rates.tsv"
REGISTRATION, SINGLE_SCANS = "registration", "single_scans"

_SHORT_YEARS = 0.4
_MOST_LISTED = 10


@dataclass(frozen=True)
class GroupChange:
    courses: dict[Person, Course]
    rates: dict[Person, list[Row]]
    """The rows of ``group_rates.tsv``."""
    unmeasured: list[Person]

    @property
    def rate_rows(self) -> list[Row]:
        return [row for rows in self.rates.values() for row in rows]

    def notices(self) -> Iterator[str]:
        if missing := [person.name for person in self.unmeasured]:
            yield (
                f"People whose change is not measured, or is out of date: {counted(missing, _MOST_LISTED)}. "
                "Run the participant level."
            )
        measured = {person: course for person, course in self.courses.items() if _has_volumes(course)}
        if retimed := [person.name for person, course in measured.items() if course.is_retimed]:
            yield (
                "People whose own files were made with other visit times than the group's tables use: "
                f"{counted(retimed, _MOST_LISTED)}. Run the participant level with the same tables."
            )


def gather_change(study: Study, usable: Iterable[Result]) -> GroupChange:
    """Everyone's change over the ``usable`` scans."""
    found = read_courses(study, usable)
    courses = {person: course for person, course in found.items() if course}
    rows = {
        person: [*rates(course.rows), *_single_scan_rates(course, study.measures.values())]
        for person, course in courses.items()
    }
    return GroupChange(courses, rows, [person for person in found if person not in courses])


def rates(rows: Sequence[Row]) -> list[Row]:
    """From one person's rows of change, a rate for each region."""
    times, by_region = stored_times(rows), defaultdict(list)
    weights = times.slope_weights()
    for row in rows:
        by_region[row["region"]].append(row)
    found = []
    for visits in by_region.values():
        volumes = {Scan(row["scan"]): row["volume_ml"] for row in visits}
        found.append(_rate(visits[0], volumes, times, weights) | {"measured_by": REGISTRATION})
    return found


def _single_scan_rates(course: Course, measures: Iterable[Measure]) -> Iterator[Row]:
    """For the measures that registration does not give, such as thickness: from each scan's own value."""
    if not _has_volumes(course):  # The scans may be of different people.
        return
    registered, weights = {row["region"] for row in course.rows}, course.times.slope_weights()
    # A flag that only some regions have is about the registration there.
    cells = [split_flags(cell) for cell in {row["flags"] for row in course.rows}]
    flags = SEPARATOR.join(flag for flag in cells[0] if all(flag in others for others in cells))
    for measure in measures:
        if measure.name in registered or measure.scale is PLAIN:  # It may be negative.
            continue
        values = {result.scan: measure.read(result) for result in course.results}
        if any(values.values()):
            first = course.rows[0] | {"region": measure.name, "flags": flags, "scale": "none"}
            yield _rate(first, values, course.times, weights) | {"measured_by": SINGLE_SCANS}


def _has_volumes(course: Course) -> bool:
    return any(row["volume_ml"] for row in course.rows)


def _rate(
    first: Row, values: Mapping[Scan, float | None], times: Times, weights: Mapping[Scan, float]
) -> Row:
    """The least-squares slope of the values' logarithm. ``first`` gives the cells that name the row."""
    span, rate, flags = None, None, split_flags(first["flags"])
    if weights:
        span = max(times.years.values())
        if span < _SHORT_YEARS:
            flags.append("the interval is under five months")
        if times.timed_by == WHOLE_AGES:
            flags.append("the interval is from ages in whole years, and may be wrong by a year")
        logs = {scan: math.log(value) for scan, value in values.items() if value}
        if weights.keys() <= logs.keys() and Flag.COPY not in flags:
            slope = sum(weight * logs[scan] for scan, weight in weights.items())
            rate = round(100 * math.expm1(min(slope, 100)), 3) + 0.0  # Adding 0.0 turns −0.0 into 0.0.
    return {column: first[column] for column in ("participant_id", "region", "scale", "timed_by")} | {
        "scans": len(weights or values),
        "years": span,
        "percent_per_year": rate,
        "flags": SEPARATOR.join(flags),
    }


def write_change_tables(out_dir: Path, change: GroupChange) -> None:
    """Without any rows there are no tables, and those of an earlier run are removed."""
    volumes = [row for course in change.courses.values() for row in course.rows]
    for name, rows, columns in (
        (CHANGE_TABLE, volumes, COLUMNS),
        (RATES_TABLE, change.rate_rows, RATE_COLUMNS),
    ):
        if rows:
            write_sidecar(write_tsv(out_dir / name, rows, columns))
        else:
            for file in (name, names.sidecar(name)):
                (out_dir / file).unlink(missing_ok=True)
