"""Each person's course: their measured change, at the times that the study's tables now give."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from adflow.anatomy.change.course import COLUMNS, Row, Times, stored_times, with_times
from adflow.bids import names
from adflow.bids.names import Person, Scan
from adflow.bids.products import CHANGE
from adflow.bids.provenance import read_provenance
from adflow.bids.results import Result, usable_images
from adflow.bids.stored.current import is_person_current
from adflow.bids.tsv import MISSING, read_tsv
from adflow.data.regions import REGIONS_OF, measure_name
from adflow.study.flags import SEPARATOR, Flag, flags_in, flags_of
from adflow.study.ratings import read_result
from adflow.study.table import Study
from adflow.study.times import can_compare, times_in

_NUMBERS = ("years", "volume_ml", "change_percent")


@dataclass(frozen=True)
class Course:
    results: Sequence[Result]
    times: Times
    rows: list[Row]
    """As in a person's table of change."""
    stored: Times
    """The times with which the person's own table and maps were made."""

    @property
    def is_retimed(self) -> bool:
        """Whether the person's own files give these scans other times."""
        stored = self.stored.only(result.scan for result in self.results)
        return self.times.order != stored.order or not _same_years(self.times, stored)

    @property
    def fits_map(self) -> bool:
        """Whether the person's map of annual change was made from the same visits, at the same times."""
        return _same_years(self.times, self.stored)


def read_courses(study: Study, usable: Iterable[Result]) -> dict[Person, Course | None]:
    """For everyone whose scans can be compared. None if their change is not measured, or is out of date."""
    people = defaultdict(list)
    for result in usable:
        if not result.images_withheld:
            people[result.scan.person].append(result)
    return {person: _course(study, person, scans) for person, scans in people.items() if can_compare(scans)}


def _course(study: Study, person: Person, results: Sequence[Result]) -> Course | None:
    scans = [result.scan for result in results]
    table = read_change(study.out_dir, person, _inputs(study, person, results))
    rows = [row for row in table if Scan(row["scan"]) in scans]
    if len({row["scan"] for row in rows}) < len(scans):
        return None
    stored = stored_times(table)
    lacks_their_table = stored.source == "labels" and not study.has_named_labels
    if study.labels is None or lacks_their_table:
        times = stored.only(scans)
    else:
        times = times_in(study.labels, scans, study.has_named_labels)
    flags = flags_of(study.raw, study.labels, results) if study.raw else []
    is_whole = len(rows) == len(table)
    rows = [row | {"flags": _merged(flags, row["flags"], is_whole)} for row in rows]
    return Course(results, times, with_times(rows, times), stored)


def _merged(flags: Sequence[Flag], stored: str | None, is_whole: bool) -> str | None:
    """A stored change of scanner no longer counts if visits were left out, since it may be theirs."""
    kept = [flag for flag in split_flags(stored) if is_whole or not flags_in(flag)]
    return SEPARATOR.join(dict.fromkeys([*flags, *kept])) or None


def _inputs(study: Study, person: Person, results: Sequence[Result]) -> list[Result]:
    """The results from which the person's table was made, also those that the study leaves out."""
    provenance = read_provenance(study.out_dir, person, CHANGE)
    known = {result.scan: result for result in results}
    scans = map(Scan, provenance.inputs if provenance else ())
    return [known.get(scan) or read_result(study.out_dir, scan, study.raw) for scan in scans]


def _same_years(first: Times, second: Times) -> bool:
    if first.years.keys() != second.years.keys():
        return False
    return all(abs(years - second.years[scan]) < 1e-3 for scan, years in first.years.items())


def read_change(out_dir: Path, person: Person, results: Iterable[Result]) -> list[Row]:
    """The rows of a person's table, and of each larger part that its regions make up.

    There are none if the table is damaged, or was not made from these results.
    """
    if not is_person_current(out_dir, person, CHANGE, usable_images(results)):
        return []
    try:
        rows = [_parsed(row) for row in read_tsv(person.path(out_dir, names.CHANGE))]
        return [*rows, *with_times(_larger_parts(rows), stored_times(rows))]
    except (OSError, ValueError, LookupError, TypeError, csv.Error):
        return []


def _parsed(row: Mapping[str, str]) -> Row:
    cells = {column: None if row[column] == MISSING else row[column] for column in COLUMNS}
    return cells | {column: float(row[column]) for column in _NUMBERS if cells[column] is not None}


def _larger_parts(rows: Sequence[Row]) -> Iterator[Row]:
    """A row for each scan and each volume that the table lacks, such as a lobe's."""
    by_scan: dict[str, dict[str, Row]] = defaultdict(dict)
    for row in rows:
        by_scan[row["scan"]][row["region"]] = row
    for table in by_scan.values():
        for name in sorted(REGIONS_OF.keys() - table.keys()):
            regions = [measure_name(region) for region in REGIONS_OF[name]]
            if all(region in table for region in regions):
                yield _sum_of([table[region] for region in regions]) | {"region": name}


def _sum_of(parts: Sequence[Row]) -> Row:
    volumes = [part["volume_ml"] for part in parts]
    flags = dict.fromkeys(flag for part in parts for flag in split_flags(part["flags"]))
    return parts[0] | {
        "volume_ml": sum(volumes) if all(volumes) else None,
        "flags": SEPARATOR.join(flags) or None,
    }


def split_flags(cell: str | None) -> list[str]:
    return cell.split(SEPARATOR) if cell else []
