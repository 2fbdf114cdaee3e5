"""Opening the tables for a few scans, as the participant level does. No other person's folder is read."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from adflow.bids.derivatives import published_scanner
from adflow.bids.names import Scan
from adflow.cohort.labels import Labels, demographics
from adflow.cohort.tables import Row
from adflow.errors import DatasetError


def open_labels(dataset: Path, labels: Path | None, scans: Iterable[Scan]) -> Labels:
    """The table that the user named as ``labels``, or else the dataset's own."""
    return Labels(labels or dataset, scans, dataset)


def age_and_sex(bids_dir: Path, scan: Scan, labels: Path | None = None) -> tuple[float | None, str | None]:
    """The age in years and the sex (``M`` or ``F``) at one scan."""
    return demographics(open_labels(bids_dir, labels, [scan]).row(scan))


def read_row(bids_dir: Path, labels: Path | None, scan: Scan, derivatives: Path | None = None) -> Row:
    """A scan's labels and, given its derivatives, its scanner's fields.

    A fault in the dataset's own tables leaves the row empty, so that it does not stop the scan.
    """
    try:
        row = open_labels(bids_dir, labels, [scan]).row(scan)
    except DatasetError:
        if labels:
            raise
        return {}
    return scan_cells(scan, published_scanner(derivatives, scan) if derivatives else {}, row)


def scan_cells(scan: Scan, scanner: Mapping[str, Any], labels: Row) -> Row:
    """A scan's labels and names, and its sidecar's fields where the tables give none."""
    cells = dict(labels)
    for column, value in scanner.items():
        if cells.get(column) is None:
            cells[column] = f"{value:g}" if isinstance(value, int | float) else value and str(value)
    return cells | scan.columns
