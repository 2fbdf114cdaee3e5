"""The bundled atlas's regions, and the parts of the brain that several of them make up."""

import csv
from collections.abc import Sequence
from functools import cache

from adflow.data import DATA_DIR

SIDES = ("", "Left", "Right")
"""The first stands for both together."""

_ROWS = csv.DictReader((DATA_DIR / "template/regions.tsv").read_text("utf-8").splitlines(), delimiter="\t")
REGIONS = tuple(sorted({row["name"].partition(" ")[2] for row in _ROWS}))
"""Without their side. Each has a left and a right half."""

LOBES = {
    "frontal": (
        *("Superior Frontal", "Rostral Middle Frontal", "Caudal Middle Frontal", "Pars Opercularis"),
        *("Pars Triangularis", "Pars Orbitalis", "Lateral Orbitofrontal", "Medial Orbitofrontal"),
        *("Precentral", "Paracentral"),
    ),
    "temporal": (
        *("Superior Temporal", "Middle Temporal", "Inferior Temporal", "Transverse Temporal"),
        *("Fusiform", "Entorhinal", "Parahippocampal"),
    ),
    "parietal": ("Superior Parietal", "Inferior Parietal", "Supramarginal", "Postcentral", "Precuneus"),
    "occipital": ("Lateral Occipital", "Lingual", "Cuneus", "Pericalcarine"),
}
"""The cortex of each lobe. The cingulate and the insula belong to none."""
CORTEX = (
    *(region for regions in LOBES.values() for region in regions),
    *(region for region in REGIONS if "Cingulate" in region),
    "Insula",
)
AD_SIGNATURE = ("Entorhinal", "Fusiform", "Inferior Temporal", "Middle Temporal")
"""The cortex that Alzheimer's disease thins most (Jack et al. 2017)."""
COARSEST_FOR_THICKNESS_MM = 1.5
"""A scan with a longer side of a voxel gets no thickness. The limit was found by resampling finer scans."""

PARTS: dict[str, tuple[str, ...]] = {
    **{region: (region,) for region in REGIONS},
    **{f"{lobe.capitalize()} lobe": regions for lobe, regions in LOBES.items()},
    "Ventricles": tuple(region for region in REGIONS if "Ventricle" in region),
}
"""Everything that has a volume on each side, with its regions."""


@cache
def measure_name(words: str) -> str:
    """``Left Vermal lobules I-V`` is ``left_vermal_lobules_i_v``."""
    return "_".join(words.casefold().replace("-", " ").split())


def is_too_coarse_for_thickness(largest_voxel_mm: float) -> bool:
    """Rounded, since headers store 1.5 mm as 1.5001."""
    return round(largest_voxel_mm, 2) > COARSEST_FOR_THICKNESS_MM


def on_side(side: str, regions: Sequence[str]) -> tuple[str, ...]:
    """The names that the regions have in a scan's table, on one of :data:`SIDES`."""
    sides = [side] if side else SIDES[1:]
    return tuple(f"{one} {region}" for region in regions for one in sides)


REGIONS_OF = {
    measure_name(f"{side} {part}"): on_side(side, regions)
    for part, regions in PARTS.items()
    for side in SIDES
}
"""By the name of a volume, such as ``temporal_lobe``, the rows of a scan's table that add up to it."""
