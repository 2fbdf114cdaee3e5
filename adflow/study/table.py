"""A study as one table: a row for each scan, with its rated result, its scanner and its labels."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from adflow.bids.derivatives import published_scanner
from adflow.bids.description import read_description
from adflow.bids.inputs import find_raw_dataset, raw_source
from adflow.bids.names import SCAN_COLUMNS, Scan, counted
from adflow.bids.private import private_folder
from adflow.bids.raw import SCANNER_COLUMNS
from adflow.bids.results import ERROR, Result
from adflow.bids.stored.current import REMOVED, REPLACED
from adflow.bids.stored.options import NONE, remembered_dataset, remembered_labels
from adflow.bids.stored.removed import removed_scans
from adflow.cohort.conditions import Condition
from adflow.cohort.labels import Labels, demographics, publishable_age
from adflow.cohort.tables import Row
from adflow.errors import DatasetError
from adflow.study.atlases import atlas_measures, read_atlases
from adflow.study.labels import open_labels, scan_cells
from adflow.study.measures import MEASURES, Measure, by_name
from adflow.study.ratings import rating_notices, read_result
from adflow.study.selection import Selected

log = logging.getLogger(__name__)

_MOST_LISTED = 50
_NO_RAW_DATASET = (
    "The raw dataset cannot be found from here. If you have removed or replaced scans in it, "
    "first run adflow's participant and group levels again, or their old results will be used."
)


@dataclass(frozen=True)
class ScanRow:
    result: Result
    """With the user's rating as its verdict."""
    scanner: Mapping[str, Any]
    """The fields of its sidecar, by their columns."""
    cells: Row
    """As text: its labels, its scanner's fields and its names."""
    visit: int | None
    """Its place among the person's visits, from 0. None if the tables were not read for it."""

    @property
    def scan(self) -> Scan:
        return self.result.scan

    @property
    def is_outdated(self) -> bool:
        """Whether its raw file was replaced or removed after it was processed."""
        return self.result.reasons in (REPLACED, REMOVED)

    @property
    def age(self) -> float | None:
        return demographics(self.cells)[0]

    @property
    def years(self) -> int | None:
        """The age as it may be published."""
        return publishable_age(self.age)

    @property
    def sex(self) -> str | None:
        return demographics(self.cells)[1]


def why_unusable(row: ScanRow) -> str | None:
    if row.result.usable:
        return None
    if not row.result.processed:
        return "without results"
    is_automatic = row.result.automatic_verdict == "fail"
    return "failed automatic quality control" if is_automatic else "failed visual review"


@dataclass(frozen=True)
class Study:
    out_dir: Path
    raw: Path | None
    """The raw dataset, if it can be found. A scan that was replaced or removed there has no result."""
    rows: Sequence[ScanRow]
    """By person, earliest visit first."""
    labels: Labels | None
    """None if the dataset's own tables have a fault."""
    has_named_labels: bool = False
    """Whether the user named the labels, which otherwise are the dataset's own tables."""
    fault: DatasetError | None = None
    """Why there are no labels. It may quote a cell, so it must stay off pages and logs."""

    @classmethod
    def open(
        cls, out_dir: Path, scans: Iterable[Scan], raw: Path | None = None, labels: Path | None = None
    ) -> "Study":
        """Read the scans' results and the tables. Only a fault in ``labels`` raises an error here."""
        removed = set() if raw else removed_scans(out_dir)
        results = [
            Result(scan, ERROR, REMOVED) if scan in removed else _read_result(out_dir, scan, raw)
            for scan in sorted(scans)
        ]
        # A session that was renamed must not count as a second visit.
        present = {result.scan for result in results if result.reasons != REMOVED}
        table, fault = None, None
        try:
            table = open_labels(raw or out_dir, labels, sorted(present))
        except DatasetError as error:
            if labels:
                raise
            fault = error
        rows = [_row(out_dir, result, table if result.scan in present else None) for result in results]
        rows.sort(key=lambda row: (row.scan.participant_id, row.visit or 0))
        return cls(out_dir, raw, rows, table, labels is not None, fault)

    @classmethod
    def of_derivatives(
        cls, root: Path, scans: Iterable[Scan], labels: Path | None = None, private_dir: Path | None = None
    ) -> "Study":
        """For a command that is not told the raw dataset. The ``labels`` are by default the remembered."""
        private = private_folder(root, private_dir)
        labels = None if labels == Path(NONE) else labels or remembered_labels(root, private)
        has_own_table = (root / "participants.tsv").exists()
        remembered = remembered_dataset(private)
        raw = find_raw_dataset(root, labels, remembered)
        if raw and raw == remembered:
            log.info("The raw dataset is '%s', as in an earlier run.", raw)
        if raw is None and (description := read_description(root)) and description.engine:
            log.warning(_NO_RAW_DATASET)
        study = cls.open(root, scans, raw, labels or (root if has_own_table else None))
        study.sound_labels()
        for notice in study.rating_notices():
            log.warning("%s", notice)
        return study

    def with_results(self, results: Iterable[Result]) -> "Study":
        """The same study, in which these results replace those of their scans."""
        new = {result.scan: result for result in results}
        return replace(self, rows=[replace(row, result=new.get(row.scan, row.result)) for row in self.rows])

    def read_again(self, scans: Iterable[Scan]) -> "Study":
        """After these scans' files have changed."""
        return self.with_results(_read_result(self.out_dir, scan, self.raw) for scan in scans)

    def with_findings(self, columns: Collection[str]) -> "Study":
        """Treat these columns like a diagnosis: only a first visit takes them from the participant's row."""
        table = self.sound_labels()

        def revised(row: ScanRow) -> ScanRow:
            cells = table.row(row.scan)
            for column in cells.keys() & columns:
                cells[column] = table.row(row.scan, column).get(column)
            return replace(row, cells=scan_cells(row.scan, row.scanner, cells))

        return replace(self, rows=[row if row.visit is None else revised(row) for row in self.rows])

    @property
    def results(self) -> list[Result]:
        """In the order of their names, which tells nothing of the tables."""
        return sorted((row.result for row in self.rows), key=lambda result: result.scan)

    @cached_property
    def measures(self) -> dict[str, Measure]:
        """adflow's own, then those of the user's atlases."""
        of_atlases = by_name(atlas_measures(self.results))
        return MEASURES | {name: measure for name, measure in of_atlases.items() if name not in MEASURES}

    def sound_labels(self) -> Labels:
        """For work that cannot do without the tables."""
        if self.labels is None:
            raise DatasetError(str(self.fault))
        return self.labels

    def check_columns(self, wanted: Iterable[str], advice: str) -> None:
        """Raise :class:`DatasetError`, ending in ``advice``, for a column that the rows cannot have."""
        columns = self.sound_labels().columns
        if absent := [name for name in wanted if name not in {*columns, *SCANNER_COLUMNS, *SCAN_COLUMNS}]:
            found = ", ".join(sorted(columns)) or "no table"
            raise DatasetError(f"The tables have no column '{absent[0]}' (found: {found}). {advice}")

    def select(
        self,
        conditions: Sequence[Condition] = (),
        unusable: Callable[[ScanRow], str | None] = why_unusable,
        unmet: str = "not {}",
    ) -> Selected[ScanRow]:
        """The usable scans that meet the conditions. ``unmet`` is as for :meth:`Selected.meeting`."""
        self.check_conditions(conditions)
        return Selected(self.rows).without(unusable).meeting(conditions, unmet)

    def check_conditions(self, conditions: Sequence[Condition]) -> None:
        """Refuse an exclusion of a person or scan that does not exist, and warn of other unknown values."""
        for condition in conditions:
            unknown = condition.unknown_values(row.cells.get(condition.column) for row in self.rows)
            if condition.names_people:
                unknown = [name for name in unknown if not self._exists(name)]
                if unknown and condition.relation == "!=":
                    raise DatasetError(
                        f"'{unknown[0]}' is to be left out, but no {condition.column} has that name."
                    )
            if unknown:
                log.warning("No scan has the %s %s.", condition.column, " or ".join(unknown))

    def _exists(self, name: str) -> bool:
        """Whether a person or scan that is not among the rows is known to the dataset or its tables."""
        scan = Scan("sub-" + name.removeprefix("sub-"))
        if scan.name in self.sound_labels().without_scans:
            return True
        if scan.name == scan.participant_id and all(r.scan.participant_id != scan.name for r in self.rows):
            return any((root / scan.name).is_dir() for root in filter(None, [self.raw, self.out_dir]))
        return bool(self.raw and raw_source(self.raw, scan))

    def rating_notices(self) -> Iterator[str]:
        """Which files of ratings were read, which rows have no effect, and where raters disagree."""
        yield from rating_notices(self.out_dir, self.raw, {row.scan for row in self.rows})
        if disputed := [result.scan.name for result in self.results if result.disputed]:
            yield f"The raters disagree, so the worse verdict counts: {counted(disputed, _MOST_LISTED)}."
        unused = [result for result in self.results if result.rating_notice]
        yield from (f"{result.scan.name}: {result.rating_notice}." for result in unused[:_MOST_LISTED])


def _read_result(out_dir: Path, scan: Scan, raw: Path | None) -> Result:
    result = read_result(out_dir, scan, raw)
    has_images = result.processed and not result.images_withheld
    return replace(result, atlases=read_atlases(out_dir, scan)) if has_images else result


def _row(out_dir: Path, result: Result, table: Labels | None) -> ScanRow:
    scan, scanner = result.scan, published_scanner(out_dir, result.scan)
    if table is None:
        return ScanRow(result, scanner, scan_cells(scan, scanner, {}), None)
    return ScanRow(result, scanner, scan_cells(scan, scanner, table.row(scan)), table.visit_number(scan))
