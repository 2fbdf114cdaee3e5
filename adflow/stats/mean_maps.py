"""The group's mean tissue maps."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from adflow.bids import names
from adflow.bids.names import Scan
from adflow.imaging.image import DamagedImageError, Image, read_stored, save_image
from adflow.imaging.threads import ahead

MOST_SCANS = 200
"""More would add minutes to a large study, and change a voxel by a few hundredths."""


@dataclass(frozen=True)
class MeanMap:
    tissue: str
    file: Path
    scans: int
    unreadable: int


def write_mean_maps(out_dir: Path, scans: Sequence[Scan], space: str, threads: int) -> list[MeanMap]:
    """Average each tissue over the scans, or an even sample of them, reading a few images at a time."""
    sample = [
        scans[i] for i in np.linspace(0, len(scans) - 1, min(len(scans), MOST_SCANS)).round().astype(int)
    ]
    maps = []
    for tissue in names.TISSUES:
        file = out_dir / f"group_space-{space}_label-{tissue}_mean.nii.gz"
        mean, count = _mean([scan.path(out_dir, names.tissue_map(tissue, space)) for scan in sample], threads)
        if mean is None:
            file.unlink(missing_ok=True)
        else:
            save_image(mean, file, np.int16, in_template=True)
            maps.append(MeanMap(tissue, file, count, len(sample) - count))
    return maps


def _read(file: Path) -> tuple[Image, float] | None:
    """The voxels as they are stored, and their scale: reordering them would take longer than adding them."""
    try:
        stored, slope, _, affine = read_stored(file)
    except DamagedImageError:
        return None
    return Image(stored, affine), slope


def _mean(files: Sequence[Path], threads: int) -> tuple[Image | None, int]:
    total, count = None, 0
    for image, slope in filter(None, ahead(_read, files, threads)):
        if total is None:
            total = image.with_data(np.zeros_like(image.data, np.float32))
        if image.grid.matches(total.grid):
            for sums, plane in zip(total.data.T, image.data.T, strict=True):  # A plane fits the CPU's cache.
                sums += plane * np.float32(slope)
            count += 1
    if total is None:
        return None, 0
    return total.with_data(total.data / count), count
