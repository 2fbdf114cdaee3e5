"""Voxel-based morphometry (Ashburner & Friston 2000): a linear model at each voxel of smoothed maps.

The maps are kept in a work file and fitted in blocks of voxels, so that memory does not grow with the study.
"""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import tfce
from scipy import stats

from adflow.errors import DatasetError
from adflow.imaging import template
from adflow.imaging.grid import MNI_GRID
from adflow.imaging.image import DamagedImageError, Image, load_image
from adflow.imaging.resample import blur, regrid
from adflow.imaging.threads import ahead
from adflow.stats.analysis.design import Contrast, Design
from adflow.stats.analysis.options import ALPHA, Analysis
from adflow.stats.analysis.permutation import (
    PermutationTest,
    batch_count,
    false_discovery_p,
    familywise_p,
    in_batches,
    progress_bar,
)

GRID = MNI_GRID.with_spacing(2)
LEAST_GM = 0.1
"""Voxels with a lower mean are not tested: their values are far from normally distributed."""
_BLOCK_VALUES, _LEAST_BLOCK_VOXELS = 2**20, 2048
"""Each person and block takes a read, so ever narrower blocks would make large studies slow."""
_NULL_VOXELS = 10_000
"""The false discovery rate needs only the share of voxels that pass by chance, which a sample gives."""


@dataclass(frozen=True, eq=False)
class SmoothedMaps:
    """Everyone's smoothed voxels of the brain, one person after another in an open file."""

    descriptor: int
    people: int
    brain: np.ndarray
    tested: np.ndarray
    """For each voxel of the brain."""

    def blocks(self) -> Iterator[np.ndarray]:
        """The tested voxels, some at a time, with a row for each person."""
        count, step = len(self.tested), max(_BLOCK_VALUES // self.people, _LEAST_BLOCK_VOXELS)
        for start in range(0, count, step):
            if (kept := self.tested[start : start + step]).any():
                offsets = 4 * (start + count * np.arange(self.people))
                content = b"".join(os.pread(self.descriptor, 4 * len(kept), at) for at in offsets)
                yield np.frombuffer(content, np.float32).reshape(self.people, -1)[:, kept].astype(float)

    @property
    def mask(self) -> np.ndarray:
        """The tested voxels, on the grid."""
        mask = self.brain.copy()
        mask[self.brain] = self.tested
        return mask


@dataclass(frozen=True, eq=False)
class Finding:
    contrast: Contrast
    z: Image
    """Positive where the first-named group has the higher values, and zero where nothing was tested."""
    p: Image
    """Corrected as the user asked, and 1 where nothing was tested."""
    voxels: int
    fdr_z: float | None
    """The least |z| that passes the two-sided false discovery rate. None without one, or if none does."""

    @property
    def bonferroni_z(self) -> float:
        return float(stats.norm.isf(ALPHA / 2 / self.voxels))


@contextmanager
def smoothed_maps(
    files: Sequence[Path], fwhm_mm: float, least_mean: float, work_dir: Path, threads: int = 1
) -> Iterator[SmoothedMaps]:
    """Voxels are tested where the maps differ, and their mean is above ``least_mean``."""
    brain = regrid(template.load_mask(), GRID).data > 0.1
    total, differ, first = np.zeros(brain.sum()), np.zeros(brain.sum(), bool), None
    # A file without a name, which even a killed job does not leave behind.
    with tempfile.TemporaryFile(dir=work_dir) as work:
        images = ahead(partial(smoothed, fwhm_mm=fwhm_mm), files, threads)
        for image in progress_bar(images, "Smoothing", len(files)):
            values = image.data[brain]
            first = values if first is None else first
            total += values
            differ |= values != first
            work.write(values.tobytes())
        work.flush()
        if not (tested := differ & (total / len(files) > least_mean)).any():
            raise DatasetError("The maps are empty, or all the same: there is nothing to test.")
        yield SmoothedMaps(work.fileno(), len(files), brain, tested)


def smoothed(file: Path, fwhm_mm: float) -> Image:
    try:
        image = load_image(file)
    except DamagedImageError:
        raise DatasetError(f"{file.name} is damaged. Process its scan with --overwrite.") from None
    return blur(regrid(image, GRID), fwhm_mm / np.sqrt(8 * np.log(2)))


def fit_vbm(maps: SmoothedMaps, design: Design, analysis: Analysis, threads: int = 1) -> Iterator[Finding]:
    mask = maps.mask
    for contrast in design.contrasts:
        z, p = fit_voxels(maps.blocks, mask, design, contrast, analysis, threads)
        passes = np.abs(z[p <= ALPHA])
        fdr_z = float(passes.min()) if passes.size and analysis.correction == "fdr" else None
        images = Image(_on_grid(z, mask, 0), GRID.affine), Image(_on_grid(p, mask, 1), GRID.affine)
        yield Finding(contrast, *images, len(z), fdr_z)


def fit_voxels(
    blocks: Callable[[], Iterable[np.ndarray]],
    mask: np.ndarray,
    design: Design,
    contrast: Contrast,
    analysis: Analysis,
    threads: int = 1,
) -> tuple[np.ndarray, np.ndarray]:
    """z and the corrected p of each voxel in ``mask``. ``blocks()`` gives their values, a row a person."""
    permutation = PermutationTest.of(blocks(), design, contrast)
    t = np.concatenate([permutation.test.t(block) for block in blocks()])
    tail = stats.t.sf(np.abs(t), permutation.test.degrees).clip(1e-300)
    z = np.copysign(stats.norm.isf(tail), t).astype(np.float32)

    def batches(permute: Callable[[np.random.Generator, int], np.ndarray]) -> Iterable[np.ndarray]:
        permuted = in_batches(permute, analysis, threads)
        return progress_bar(permuted, f"Permuting {contrast.name}", batch_count(analysis))

    if analysis.correction == "fdr":
        step = max(len(t) // _NULL_VOXELS, 1)
        sample = np.hstack([block[:, ::step].copy() for block in blocks()])
        return z, false_discovery_p(t, batches(partial(permutation.permuted_t, [sample])))
    enhance = partial(_enhanced, mask=mask) if analysis.correction == "tfce" else np.asarray

    def largest(random: np.random.Generator, count: int) -> np.ndarray:
        return np.array([[np.abs(enhance(t)).max()] for t in permutation.permuted_t(blocks(), random, count)])

    return z, familywise_p(enhance(t), batches(largest))


def _enhanced(t: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return tfce.tfce(_on_grid(t, mask, 0), connectivity=6, E=0.5, H=2)[mask]


def _on_grid(values: np.ndarray, mask: np.ndarray, elsewhere: float) -> np.ndarray:
    data = np.full(mask.shape, elsewhere, values.dtype)
    data[mask] = values
    return data
