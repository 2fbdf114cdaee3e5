"""Where a scan's derivatives are stored.

A *suffix* is here all of a file's name after the scan's or person's, such as ``desc-brain_mask.nii.gz``.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

MNI = "MNI152NLin2009cAsym"
IXI549 = "IXI549Space"
TISSUES = ("GM", "WM", "CSF")
SCAN_COLUMNS = ("participant_id", "session_id", "scan")

PREPROC_T1W = "desc-preproc_T1w.nii.gz"
BRAIN_MASK = "desc-brain_mask.nii.gz"
LESIONS = "label-lesion_mask.nii.gz"
TISSUE_LABELS = "dseg.nii.gz"
REGIONS = "desc-regions_dseg.nii.gz"
REGION_VOLUMES = "desc-regions_dseg.tsv"
THICKNESS_MAP = "thickness.nii.gz"
BORDER_DOTS = "desc-borders_slices.json"
RIM_SLICES = "desc-rim_slices.jpg"
MTL_SLICES = "space-MNIrigid_desc-mtl_T1w.nii.gz"
AFFINE_T1W = "space-MNIaffine_desc-preproc_T1w.nii.gz"
RATINGS, RATING_FILES = "ratings.tsv", "ratings*.tsv"
QC = "qc.tsv"
IMAGES_WITHHELD = "images_withheld"
"""The column of a QC table that says ``yes`` if the mask may include the face."""
OUTDATED = "outdated"
"""The status of a z-score or prediction whose images, age or sex have changed since it was made."""
PREDICTIONS = "predictions.tsv"
CHANGE = "change.tsv"
NORMS = "norms.tsv"
CENTILES = "desc-centiles_norms.json"
ATLASES = "atlases.tsv"
DESCRIPTION = "dataset_description.json"


def tissue_map(tissue: str, space: str | None = None, modulated: bool = False) -> str:
    return in_space(space, f"label-{tissue}{'_desc-mod' if modulated else ''}_probseg.nii.gz")


def change_map(space: str, kind: str) -> str:
    """``kind`` is ``total`` or ``annual``."""
    return in_space(space, f"desc-{kind}_change.nii.gz")


def in_space(space: str | None, suffix: str) -> str:
    return f"space-{space}_{suffix}" if space else suffix


def space_of(name: str) -> str | None:
    """The space in a file's name or suffix. An image without one lies where its raw scan does."""
    return next((part.removeprefix("space-") for part in name.split("_") if part.startswith("space-")), None)


def transform(source: str, target: str) -> str:
    return f"from-{source}_to-{target}_mode-image_xfm.h5"


def sidecar(suffix: str) -> str:
    return f"{suffix.split('.')[0]}.json"


@dataclass(frozen=True, order=True)
class Unit:
    """What results belong to: a scan or a person."""

    name: str

    @property
    def participant_id(self) -> str:
        return self.name.split("_")[0]

    @cached_property
    def folder(self) -> Path:
        """Relative to a dataset's root."""
        return Path(self.participant_id)

    def path(self, root: Path, suffix: str) -> Path:
        """The file ``<name>_<suffix>`` in the dataset at ``root``."""
        return root.joinpath(self.folder, f"{self.name}_{suffix}")


class Person(Unit):
    """One participant, such as ``sub-01``."""


class Scan(Unit):
    """One T1w file, known by its entities, such as ``sub-01_ses-2_run-1``."""

    @property
    def session_id(self) -> str | None:
        return next((part for part in self.name.split("_") if part.startswith("ses-")), None)

    @property
    def person(self) -> Person:
        return Person(self.participant_id)

    @property
    def columns(self) -> dict[str, Any]:
        """The cells that begin the scan's row in a table of several."""
        return dict(zip(SCAN_COLUMNS, (self.participant_id, self.session_id, self.name), strict=True))

    @cached_property
    def folder(self) -> Path:
        return Path(self.participant_id, self.session_id or "", "anat")


def scans_with(root: Path, suffix: str, person: str | None = None) -> list[Scan]:
    """Every scan, or each of one person's, that has the derivative ``<name>_<suffix>``, sorted."""
    top, people = (root / person, "") if person else (root, "sub-*/")
    files = [*top.glob(f"{people}anat/sub-*_{suffix}"), *top.glob(f"{people}ses-*/anat/sub-*_{suffix}")]
    names = (file.name.removesuffix(f"_{suffix}") for file in files)
    return sorted(Scan(name) for name in names if "_space-" not in name)


def people_in(root: Path) -> Iterator[str]:
    """The ``sub-*`` names in a folder, unsorted. A large folder is read only as far as is needed."""
    with os.scandir(root) as entries:
        yield from (e.name for e in entries if e.name.startswith("sub-") and "." not in e.name)


def counted(names: Sequence[str], most: int = 3) -> str:
    """How many there are, and the first few."""
    return f"{len(names)} ({', '.join(names[:most])}{', ...' if len(names) > most else ''})"
