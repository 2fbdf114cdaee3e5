"""What the norms are told of a person, and how they recognise one."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from adflow.bids.results import ICV, Result
from adflow.cohort import adni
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


def label_pattern(people: Iterable[str]) -> str:
    """What these participant labels have in common: ``ixi###`` for ``sub-IXI002`` and ``sub-IXI314``.

    Digests of the labels would tell cohorts apart better, but anyone could test them for a person.
    """
    return os.path.commonprefix([_pattern(label) for label in people])  # noqa: RUF071 (these are no paths)


@cache
def any_fits(pattern: str, people: frozenset[str]) -> bool:
    """Whether one of these people may be among those of :func:`label_pattern`."""
    return any(_pattern(label).startswith(pattern) for label in people)


def _pattern(label: str) -> str:
    label = adni.participant_id(label) or label
    return re.sub(r"\d", "#", label.removeprefix("sub-").lower())


def with_head(person: Person, result: Result) -> Person:
    """Add what the scan's results say: the size of the head and of a voxel, and the contrast."""
    icv, voxel_mm = result.measures.get(ICV), result.measures.get("largest_voxel_mm")
    contrast = result.measures.get("gm_wm_ratio")
    return replace(person, icv=icv if icv and icv > 0 else None, voxel_mm=voxel_mm, contrast=contrast)
