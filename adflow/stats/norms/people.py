"""What the norms are told of a person."""

from dataclasses import replace

from adflow.bids.results import ICV, Result
from adflow.cohort.labels import demographics
from adflow.cohort.tables import Row
from adflow.files import digest
from adflow.stats.norms.curves import BEYOND, Person
from adflow.stats.norms.measures import MEASURES


def whole_years(age: float | None) -> int | None:
    return None if age is None else min(int(age), BEYOND)


def person_in(row: Row, site_column: str | None) -> Person:
    """From a scan's row of labels."""
    age, sex = demographics(row)
    return Person(whole_years(age), sex, site=row.get(site_column) if site_column else None)


def volumes_digest(result: Result) -> str:
    """It tells one scan's results from another's, and names nobody."""
    return digest([f"{measure.read(result) or 0:.5g}" for measure in MEASURES.values()])[:16]


def with_head(person: Person, result: Result) -> Person:
    """Add what the scan's results say: the size of the head and of a voxel, and the contrast."""
    icv, voxel_mm = result.measures.get(ICV), result.measures.get("largest_voxel_mm")
    contrast = result.measures.get("gm_wm_ratio")
    return replace(person, icv=icv if icv and icv > 0 else None, voxel_mm=voxel_mm, contrast=contrast)
