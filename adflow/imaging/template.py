"""The MNI152NLin2009cAsym template and the CerebrA atlas. Treat the cached arrays as read-only."""

from functools import cache

import numpy as np

from adflow.bids.tsv import read_tsv
from adflow.data import DATA_DIR
from adflow.imaging.grid import Grid
from adflow.imaging.image import Image, load_image
from adflow.imaging.threads import constant

TEMPLATE_DIR = DATA_DIR / "template"

MIXED = ("Brainstem", "White Matter", "Chiasm", "Diencephalon", "Thalamus", "Pallidum", "Putamen")
"""Words in the names of the regions that white matter counts towards."""

MEDIAL_TEMPORAL = ("Hippocampus", "Amygdala", "Entorhinal", "Parahippocampal", "Inferior Lateral Ventricle")
"""The regions that Alzheimer's disease changes first, without their side."""

FIELD_GRID = Grid.upright((81, 100, 86), (-80, -116, -80), 2)
"""The template's brain with a margin, at 2 mm, for displacement fields."""


@cache
def load_head() -> Image:
    """The whole head at 2 mm."""
    return load_image(TEMPLATE_DIR / "head.nii.gz")


@constant
def load_brain() -> Image:
    """The brain, zero outside its mask, with white matter near 1."""
    return load_image(TEMPLATE_DIR / "brain.nii.gz")


@constant
def load_mask() -> Image:
    return load_brain().with_data(load_brain().data > 0)


@constant
def load_priors() -> Image:
    """GM, WM and CSF probabilities as three channels."""
    return load_image(TEMPLATE_DIR / "priors.nii.gz")


@constant
def load_atlas() -> Image:
    return load_image(TEMPLATE_DIR / "regions.nii.gz", np.uint8)


@constant
def load_territories() -> Image:
    """The atlas grown by a few mm. Channel 0 is the nearest region of tissue, and 1 the nearest ventricle."""
    return load_image(TEMPLATE_DIR / "territories.nii.gz", np.uint8)


@constant
def load_extent() -> Image:
    """How far a voxel belongs to its territory: 1 in the cortex's, and fading at the edge of a nucleus."""
    return load_image(TEMPLATE_DIR / "extent.nii.gz")


@constant
def load_anatomy() -> Image:
    """Three soft masks at 2 mm: where grey matter can be, the deep nuclei, and the brain's interior."""
    return load_image(TEMPLATE_DIR / "anatomy.nii.gz")


@constant
def load_symmetric() -> Image:
    """The brain of the symmetric template, on which the atlas was drawn, on :data:`FIELD_GRID`."""
    return load_image(TEMPLATE_DIR / "symmetric.nii.gz")


@constant
def load_lobes() -> Image:
    """Around the symmetric template's entorhinal cortices: the nearest region of tissue, the inside of the
    lobe, which no dura can reach, and tenths of a mm from the entorhinal cortex."""
    return load_image(TEMPLATE_DIR / "lobes.nii.gz")


@cache
def region_names() -> dict[int, str]:
    return {int(row["index"]): row["name"] for row in read_tsv(TEMPLATE_DIR / "regions.tsv")}


@cache
def distance_from_brain() -> Image:
    """Distance in mm outside the brain's mask, 0 inside, on the head's grid."""
    return load_image(TEMPLATE_DIR / "distance.nii.gz")


def region_indices(*words: str) -> list[int]:
    """The regions, on both sides, whose names hold any of these words."""
    return [index for index, name in region_names().items() if any(word in name for word in words)]
