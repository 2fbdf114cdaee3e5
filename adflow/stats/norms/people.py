"""What the norms are told of a person."""

from dataclasses import replace
from pathlib import Path

from adflow.bids.derivatives import published_scanner
from adflow.bids.names import Scan
from adflow.bids.results import ICV, Result
from adflow.cohort.labels import Labels, demographics, publishable_age
from adflow.cohort.tables import Row
from adflow.errors import DatasetError
from adflow.stats.norms.curves import Person
from adflow.study.table import scan_cells


def person_in(row: Row, site_column: str | None) -> Person:
    """From a scan's row of labels."""
    age, sex = demographics(row)
    return Person(publishable_age(age), sex, site=row.get(site_column) if site_column else None)


def read_row(bids_dir: Path, labels: Path | None, scan: Scan, derivatives: Path | None = None) -> Row:
    """A scan's labels and, given its derivatives, its scanner's fields.

    A fault in the dataset's own tables costs the scan its norms, and does not stop it.
    """
    try:
        table = Labels(labels or bids_dir, [scan], bids_dir)
        return scan_cells(scan, published_scanner(derivatives, scan) if derivatives else {}, table.row(scan))
    except DatasetError:
        if labels:
            raise
        return {}


def with_head(person: Person, result: Result) -> Person:
    """Add what the scan's results say: the size of the head and of a voxel, and the contrast."""
    icv, voxel_mm = result.measures.get(ICV), result.measures.get("largest_voxel_mm")
    contrast = result.measures.get("gm_wm_ratio")
    return replace(person, icv=icv if icv and icv > 0 else None, voxel_mm=voxel_mm, contrast=contrast)
