"""A person's scans in time, and the rows of their change table. It imports little, to keep reruns fast."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from adflow.bids.names import SCAN_COLUMNS, Scan

Row = dict[str, Any]
COLUMNS = (
    *SCAN_COLUMNS,
    *("region", "years", "volume_ml", "change_percent"),
    *("scale", "flags", "voxel_mm", "timed_by", "times_from"),
)
BRAIN, VENTRICLES = "brain", "ventricles"


@dataclass(frozen=True)
class Times:
    """When one person's scans were made, as far as that is known. It holds no date and no age."""

    order: tuple[Scan, ...] = ()
    """Earliest first: the most scans whose order is known. Empty unless they are of two or more sessions."""
    years: Mapping[Scan, float] = field(default_factory=dict)
    """Since the first of these, where that is known."""
    timed_by: str = ""
    source: str = "dataset"
    """``labels`` if a table was named with that option."""
    advice: str = ""

    def only(self, scans: Iterable[Scan]) -> "Times":
        """The times of some of the scans, counted from the first of them."""
        wanted = set(scans)
        order = tuple(scan for scan in self.order if scan in wanted)
        if sessions(order) < 2:
            return Times(source=self.source, advice=self.advice)
        start = self.years.get(order[0])
        years = {s: self.years[s] - start for s in order if s in self.years and start is not None}
        return replace(self, order=order, years=years)

    def total_weights(self) -> dict[Scan, float]:
        """Weights for the scans, whose weighted sum is the last session's mean minus the first's."""
        weights: dict[Scan, float] = {}
        for sign, end in zip((-1, 1), self.order[:1] + self.order[-1:], strict=False):
            runs = [scan for scan in self.order if scan.session_id == end.session_id]
            weights |= dict.fromkeys(runs, sign / len(runs))
        return weights

    def slope_weights(self) -> dict[Scan, float]:
        """Weights whose weighted sum is the least-squares slope per year. Empty if no interval is known.

        Each session counts once, however many runs it has.
        """
        if len(set(self.years.values())) < 2:
            return {}
        share = {scan: 1 / sum(scan.session_id == s.session_id for s in self.years) for scan in self.years}
        middle = sum(share[scan] * years for scan, years in self.years.items()) / sum(share.values())
        spread = sum(share[scan] * (years - middle) ** 2 for scan, years in self.years.items())
        return {scan: share[scan] * (years - middle) / spread for scan, years in self.years.items()}


def sessions(scans: Iterable[Scan]) -> int:
    return len({scan.session_id for scan in scans})


def stored_times(rows: Sequence[Row]) -> Times:
    """The times with which :func:`with_times` made these rows."""
    order = {Scan(row["scan"]): row["years"] for row in rows if row["change_percent"] is not None}
    years = {scan: years for scan, years in order.items() if years is not None}
    return Times(tuple(order), years, rows[0]["timed_by"] or "", rows[0]["times_from"])


def with_times(rows: Iterable[Row], times: Times) -> list[Row]:
    """Rows of volumes, earliest scan first, with the years and the change from the first session's mean."""
    places = {scan.name: place for place, scan in enumerate(times.order)}
    rows = sorted(rows, key=lambda row: (places.get(row["scan"], len(places)), row["scan"]))
    first_runs = {scan.name for scan in times.order if scan.session_id == times.order[0].session_id}
    first: dict[str, list[float]] = defaultdict(list)
    for row in rows:
        if row["scan"] in first_runs and row["volume_ml"]:
            first[row["region"]].append(row["volume_ml"])

    def timed(row: Row) -> Row:
        before, now = first[row["region"]], row["volume_ml"]
        is_known = before and now and row["scan"] in places
        return row | {
            "years": times.years.get(Scan(row["scan"])),
            "change_percent": round(100 * (now / fmean(before) - 1), 3) + 0.0 if is_known else None,
            "timed_by": times.timed_by,
            "times_from": times.source,
        }

    return [timed(row) for row in rows]
