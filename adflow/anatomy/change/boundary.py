"""The shift of a hippocampus's boundary that a smooth field misses (after Freeborough & Fox 1997, IEEE Trans
Med Imaging 16:623).

A smooth field spreads a sharply bounded loss over the neighbours, and cannot turn tissue into fluid. Either
leaves a thin trace along the boundary, in the difference between the registered scans. Four kinds of loss are
fitted to that difference. A 1.5 T scan is too noisy to fit them together, so they are averaged by their
evidence, along with the case that nothing was missed. Arrays here have voxels of 1 mm.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import fft, ndimage, special

from adflow.anatomy.change.deform import Deformation, fine_basis
from adflow.anatomy.change.scans import FLUID, Head
from adflow.imaging.grid import Grid
from adflow.imaging.image import Image, bounding_box
from adflow.imaging.sampling import as_tensor, smooth

_WINDOW_MM, _MARGIN_MM = 6, 8
"""How far around the hippocampus the traces are fitted, and the field is simulated."""
_FIELD_STEPS = 3
# These were chosen on rescans and planted losses (docs/validation.md).
_FADE_MM = 5
"""How far the neighbours follow a hippocampus that shrinks as a whole."""
_SLOPE_BLUR_MM = 0.7
_LAYER_BLUR_MM = 0.9
"""How blurred a thin layer is in the registered scans."""
_DETAIL_MM = 3
"""Only what is finer than this Gaussian is fitted, so shading has no effect."""


@dataclass(frozen=True, eq=False)
class _View:
    """The registered scans around one hippocampus."""

    grid: Grid
    values: np.ndarray
    """``(scan, x, y, z)``."""
    known: np.ndarray
    """Where all of them show something."""
    region: np.ndarray
    """The share of a voxel that is hippocampus."""
    fluid: np.ndarray

    @cached_property
    def mean(self) -> np.ndarray:
        return self.values.mean(0)

    @cached_property
    def slope(self) -> np.ndarray:
        return np.stack(np.gradient(_blurred(self.mean, _SLOPE_BLUR_MM)))

    @cached_property
    def distance(self) -> np.ndarray:
        """From the hippocampus."""
        return ndimage.distance_transform_edt(self.region < 0.5).astype(np.float32)

    def growth(self, field: np.ndarray) -> float:
        """By what share of its volume a small displacement enlarges the hippocampus."""
        divergence = sum(np.gradient(field[axis], axis=axis) for axis in range(3))
        return float(np.average(divergence, weights=self.region))


def missed_growth(heads: Sequence[Head], deformation: Deformation, label: int, where: Image) -> np.ndarray:
    """For each scan, the share by which a hippocampus is larger than the Jacobian says. They sum to zero.

    ``where`` is the mask of the hippocampus in the scans' mean.
    """
    if not where.data.any():
        return np.zeros(len(heads))
    view = _view(heads, deformation, label, where.grid.crop(bounding_box(where, _MARGIN_MM)).with_spacing(1))
    window = view.known & (view.distance < _WINDOW_MM)
    if not (window & (view.region > 0.9)).any() or not (window & (view.fluid > 0.5)).any():
        return np.zeros(len(heads))
    traces, missed = zip(*(_after_field(view, kind) for kind in _kinds_of_growth(view)), strict=True)
    amounts = _weighted_amounts(
        _detail(view, np.stack(traces), window), _detail(view, view.mean - view.values, window), window
    )
    return np.array(missed) @ amounts


def _view(heads: Sequence[Head], deformation: Deformation, label: int, grid: Grid) -> _View:
    values, region, fluid = [], np.zeros(grid.shape, np.float32), np.zeros(grid.shape, np.float32)
    for index, head in enumerate(heads):
        values.append(deformation.pull(index, head.fine, grid=grid).numpy())
        for total, labels, wanted in ((region, head.regions, label), (fluid, head.tissues, FLUID)):
            total += deformation.pull(index, labels.with_data(labels.data == wanted), grid=grid).numpy()
    known = ndimage.binary_erosion(np.isfinite(values).all(0), iterations=3, border_value=1)
    return _View(grid, np.nan_to_num(values), known, region / len(heads), fluid / len(heads))


def _kinds_of_growth(view: _View) -> list[np.ndarray]:
    """How much darker a scan is for each unit of growth. A loss is the same with the other sign."""
    center = np.array(ndimage.center_of_mass(view.region), np.float32)[:, None, None, None]
    fading = 1 + np.cos(np.pi * np.minimum(view.distance / _FADE_MM, 1))
    as_a_whole = (np.indices(view.grid.shape, np.float32) - center) * fading
    at_its_surface = -np.stack(np.gradient(_blurred(view.region, 1.5)))
    moved = [(view.slope * field).sum(0) / view.growth(field) for field in (as_a_whole, at_its_surface)]

    # The temporal horn lies above and to the side, and is often too thin to be seen.
    from_horn = (-0.5 * np.sign(view.grid.center[0]), 0, -0.5)
    under_horn = (view.region - ndimage.shift(view.region, from_horn, order=1)).clip(min=0)
    beside_fluid = view.region * _blurred(view.fluid, 0.8)
    tissue, fluid = (view.mean[view.known & mask] for mask in (view.region > 0.9, view.fluid > 0.5))
    contrast = np.median(tissue) - np.quantile(fluid, 0.25)
    return moved + [
        -contrast * _blurred(layer, _LAYER_BLUR_MM) * view.region.sum() / (layer.sum() + 1e-6)
        for layer in (under_horn, beside_fluid)
    ]


def _after_field(view: _View, darkening: np.ndarray) -> tuple[np.ndarray, float]:
    """What a smooth field leaves of a kind of growth: its trace in the image, and its share of the volume."""
    basis, slope = fine_basis(view.grid), as_tensor(view.slope * view.known)
    curvature = basis.curvature(slope, torch.ones(()))
    coefficients, trace = torch.zeros(3, *basis.nodes.shape), darkening
    for _ in range(_FIELD_STEPS):
        coefficients = basis.improve(coefficients, slope * as_tensor(trace), curvature)
        field = basis.field(coefficients).numpy()
        trace = darkening - (view.slope * field).sum(0)
    return trace, 1 - view.growth(field)


def _detail(view: _View, images: np.ndarray, window: np.ndarray) -> np.ndarray:
    """The images' fine detail in the window, without what another contrast or blur would explain."""
    curves = (np.gradient(view.slope[axis], axis=axis) for axis in range(3))
    others = np.stack([view.mean, view.mean**2, *curves])
    detail, others = ((stack - _blurred(stack, _DETAIL_MM))[:, window] for stack in (images, others))
    directions = np.linalg.qr(others.T)[0]
    result = np.zeros(images.shape, np.float32)
    result[:, window] = detail - detail @ directions @ directions.T
    return result


def _weighted_amounts(traces: np.ndarray, darkening: np.ndarray, window: np.ndarray) -> np.ndarray:
    """``(kind, scan)``: the amount of each trace in each scan, times the probability of its kind.

    Noise is not white, so its effect is measured: by how well a trace fits when it is put in other places.
    The amounts of a kind are taken as normal, with the variance that is most likely (empirical Bayes).
    Beforehand, it is as likely that nothing was missed as that something was.
    """
    trace_power, noise_power = (
        np.abs(fft.fftn(stack, axes=(1, 2, 3))).reshape(len(stack), -1) ** 2 for stack in (traces, darkening)
    )
    by_chance = trace_power @ noise_power.sum(0) / window.size / window.sum()
    traces, darkening = traces[:, window], darkening[:, window]
    fits = traces @ darkening.T
    ratio = np.maximum(np.square(fits).sum(1, dtype=float) / (by_chance + 1e-20), 1)
    log_evidence = (len(darkening) - 1) / 2 * (ratio - 1 - np.log(ratio))
    probability = special.softmax([*log_evidence, np.log(len(traces))])[:-1]
    return fits * (probability * (1 - 1 / ratio) / (np.square(traces).sum(1) + 1e-20))[:, None]


def _blurred(data: np.ndarray, sigma_mm: float) -> np.ndarray:
    return smooth(as_tensor(data), sigma_mm).numpy()
