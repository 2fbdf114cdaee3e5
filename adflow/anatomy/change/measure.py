"""How large each part of the brain is in each of a person's scans, relative to their mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import ndimage, sparse
from torch import Tensor

from adflow.anatomy.change.align import align
from adflow.anatomy.change.boundary import missed_growth
from adflow.anatomy.change.deform import Deformation, deform
from adflow.anatomy.change.scans import GREY, WHITE, Head, ScanFiles, load_head, voxel_width
from adflow.anatomy.change.shading import with_equal_shading
from adflow.anatomy.change.slices import misplaced
from adflow.imaging import itk, linear, template
from adflow.imaging.grid import Grid
from adflow.imaging.image import Image, bounding_box, load_grid
from adflow.imaging.resample import blur, resample, sample_at
from adflow.imaging.sampling import Voxels, as_tensor, lattice
from adflow.imaging.transforms import determinant

MAP_GRID = Grid.upright((79, 95, 78), (-78, -112, -70), 2)
"""The template's box at 2 mm."""

_HEAD_GRID = Grid.upright((96, 116, 96), (-95.3, -135.3, -88.3), 2)
"""Holds any skull that is placed rigidly on the template."""
_MARGIN_MM = 6
_MASK_BLUR_MM = 2.0
_DEEP = 0.95
"""Of the blurred mask, which leaves out its outer 3 mm. The dura and skull do not move with the brain, and
the edge of a stripped scan is not anatomy."""
_SHELL_MM = (4.2, 11)
"""The skull, outside the brain's mask. Nearer in, atrophy would affect the fit; further out, the scalp."""
_LEAST_SHELL = 0.4
"""The share of the shell that every scan must show. Whole heads show nearly all, and stripped scans none."""
_LEAST_SKULL_FIT = 0.7
"""A correlation. Rescans gave 0.98 or more."""
_LABELS = 256
_MOST_MISPLACED = 0.03
"""The share of a region that may lie in misplaced slices. They seem up to 15% larger or smaller."""


@dataclass(frozen=True, eq=False)
class Change:
    regions: np.ndarray
    """``(scan, label)``: a region's volume as a multiple of the mean's. Label 0 is all GM and WM.

    It is NaN for a region in a scan's misplaced slices.
    """
    misfit: np.ndarray
    """By label, the standard deviation between the registered scans, where white matter is 1."""
    local: Image
    """``(scan, x, y, z)`` in template space: the log of that multiple, and 0 outside the brain."""
    skull: bool
    """Whether each scan's scale was taken from the skull, and not from the voxel sizes in its header."""
    agreement: float
    """The lowest correlation of a scan's brain with the mean of the others, after the affine fit."""
    damaged: tuple[int, ...] = ()
    """Which of the scans have a blank slice."""

    @property
    def scale(self) -> str:
        """What the scale was taken from, as tables say it."""
        return "skull" if self.skull else "none"

    def save(self, path: Path) -> Path:
        """Write a work file."""
        arrays: dict[str, Any] = vars(self) | {"local": self.local.data}
        np.savez(path, **arrays)
        return path

    @classmethod
    def load(cls, path: Path) -> "Change":
        with np.load(path) as file:
            local = Image(file["local"], MAP_GRID.affine)
            skull, agreement, damaged = (file[name].tolist() for name in ("skull", "agreement", "damaged"))
            return cls(file["regions"], file["misfit"], local, skull, agreement, tuple(damaged))


def measure_change(scans: Sequence[ScanFiles]) -> Change:
    """Register two or more scans of one person to their mean, and integrate the Jacobians.

    What these miss at the boundaries of the hippocampi is added.
    """
    widest = max(voxel_width(load_grid(scan.tissues).spacing) for scan in scans)
    heads, matrices, agreement = _aligned([load_head(scan, widest) for scan in scans])
    brain, white = _mean_masks(heads)
    skull = _fit_skull(heads, brain)
    # The brain's size against the skull's or, without one, against the headers' millimetres.
    sizes = np.linalg.det(matrices) if skull is None else 1 / np.linalg.det(skull)
    box = bounding_box(brain.with_data(brain.data > 0.5), _MARGIN_MM)
    moving = brain.with_data(brain.data > _DEEP)
    deformation = deform(heads, moving.crop(box), white.crop(box))
    members, grid = _members(heads, deformation), deformation.basis.grid
    voxels, where = _map_points(scans, matrices, brain)
    counts = members.sum(1)
    counts[counts == 0] = np.nan
    regions, local = [], []
    for head, size, coefficients in zip(heads, sizes, deformation.coefficients, strict=True):
        field = deformation.basis.field(coefficients).div_(float(grid.spacing[0]))
        jacobian = Image(determinant(field).clamp_(min=0.05).mul_(size).numpy(), grid.affine)
        regions.append(members @ jacobian.data.ravel() / counts)
        local.append(voxels.put(sample_at(jacobian, where, padding="border").log()))
        for axis in head.blank_axes:
            wrong = misplaced(jacobian, members[[0]].toarray().reshape(grid.shape) > 0, head.fine.grid, axis)
            regions[-1][members @ wrong.ravel() > _MOST_MISPLACED * counts] = np.nan
    volumes = np.array(regions)
    for label in template.region_indices("Hippocampus"):
        mask = Image(members[[label]].toarray().reshape(grid.shape) > 0, grid.affine)
        volumes[:, label] *= 1 + missed_growth(heads, deformation, label, mask)
    return Change(
        volumes,
        np.sqrt(members @ deformation.misfit.numpy().ravel() / counts),
        Image(torch.stack(local).numpy(), MAP_GRID.affine),
        skull is not None,
        agreement,
        tuple(index for index, head in enumerate(heads) if head.blank_axes),
    )


def _aligned(heads: Sequence[Head]) -> tuple[list[Head], np.ndarray, float]:
    """The heads with one shading and their brains aligned, the matrices that did it, and their agreement."""
    matrices = np.stack([linear.nearest_rigid(head.affine) for head in heads])
    heads = _placed(heads, matrices)
    points = _points(_mean_masks(heads)[0].data > _DEEP)
    rough, _ = align([head.coarse for head in heads], points[:, ::11], steps=12)
    heads = _placed(heads, rough)
    brain, _ = _mean_masks(heads)
    heads = with_equal_shading(heads, brain, _fit_skull(heads, brain))
    close, agreement = align([head.fine for head in heads], points[:, ::5], steps=4)
    return _placed(heads, close), matrices @ rough @ close, agreement


def _placed(heads: Sequence[Head], matrices: np.ndarray) -> list[Head]:
    return [head.placed(matrix) for head, matrix in zip(heads, matrices, strict=True)]


def _points(mask: np.ndarray) -> Tensor:
    return Voxels(mask).take(lattice(_HEAD_GRID.shape, _HEAD_GRID.affine).movedim(-1, 0))


def _mean_masks(heads: Sequence[Head]) -> tuple[Image, Image]:
    """The share of the scans in which a voxel is inside the brain's mask, and in which it is white matter.

    The first is blurred, so that higher thresholds lie deeper in the brain.
    """
    labels = [resample(head.tissues, _HEAD_GRID, mode="nearest").data.astype(np.uint8) for head in heads]
    brain, white = (masks.mean(0, np.float32) for masks in (np.not_equal(labels, 0), np.equal(labels, WHITE)))
    return blur(Image(brain, _HEAD_GRID.affine), _MASK_BLUR_MM), Image(white, _HEAD_GRID.affine)


def _fit_skull(heads: Sequence[Head], brain: Image) -> np.ndarray | None:
    """The matrices that align the skulls of heads whose brains are aligned. None unless all have a skull."""
    distance = ndimage.distance_transform_edt(brain.data < 0.5, brain.grid.spacing)
    shell = _points((distance > _SHELL_MM[0]) & (distance <= _SHELL_MM[1]))
    shown = torch.stack([sample_at(head.fine, shell, padding="border") > 0.02 for head in heads]).all(0)
    if shown.float().mean() < _LEAST_SHELL:
        return None
    matrices, fit = align([head.fine for head in heads], shell, steps=12)
    return matrices if fit > _LEAST_SKULL_FIT else None


def _members(heads: Sequence[Head], deformation: Deformation) -> sparse.csr_array:
    """``(label, voxel)``: in how many scans a voxel of the mean has the label."""
    shape = (_LABELS, int(np.prod(deformation.basis.grid.shape)))
    members = sparse.csr_array(shape, dtype=float)
    for index, head in enumerate(heads):
        both = head.regions.with_data(head.regions.data + np.float32(_LABELS) * head.tissues.data)
        tissues, regions = np.divmod(deformation.pull(index, both, "nearest").int().numpy().ravel(), _LABELS)
        labelled, brain = np.flatnonzero(regions), np.flatnonzero((tissues == GREY) | (tissues == WHITE))
        rows, columns = np.r_[regions[labelled], np.zeros_like(brain)], np.r_[labelled, brain]
        members += sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)
    return members


def _map_points(scans: Sequence[ScanFiles], matrices: np.ndarray, brain: Image) -> tuple[Voxels, Tensor]:
    """The map's voxels that are brain in both the template and the person, and their places in the mean.

    The fields sum to zero, so a point's place in the mean is the mean of its places in the aligned scans.
    """
    inside = resample(template.load_mask(), MAP_GRID, mode="nearest").data > 0.5
    points = Voxels(inside).take(lattice(MAP_GRID.shape, MAP_GRID.affine).movedim(-1, 0))
    places = torch.zeros_like(points)
    for scan, matrix in zip(scans, matrices, strict=True):
        to_mean = as_tensor(np.linalg.solve(matrix, itk.read_affine(scan.to_template))[:3])
        moved = points + sample_at(itk.read_field(scan.to_template), points, padding="border")
        places += torch.addmm(to_mean[:, 3:], to_mean[:, :3], moved) / len(scans)
    in_person = sample_at(brain, places) > 0.5
    inside[inside] = in_person.numpy()
    return Voxels(inside), places[:, in_person]
