"""Finding the brain in a scan, however the head lies.

The template's head is fitted as the header says and, if that fits poorly, from starts all round the sphere.
Only the brain and the dark skull around it take part, so it does not matter how much of the face and neck is
in view, or was cut away.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cc3d
import numpy as np
from nibabel.affines import apply_affine, from_matvec
from nibabel.eulerangles import euler2mat
from torch.nn import functional

from adflow.anatomy import deepbet
from adflow.anatomy.shading import without_shading
from adflow.captions import Caption
from adflow.errors import ScanError
from adflow.files import read_json, write_json
from adflow.imaging import linear, template
from adflow.imaging.grid import Grid
from adflow.imaging.image import Image
from adflow.imaging.resample import blur, coarsen, resample
from adflow.imaging.sampling import as_tensor

_TYPICAL_SCALE = 0.87
"""The template is larger than most brains."""
_CENTER_DEPTH_MM = 75
"""How far the brain's centre lies below the top of the head."""
_PITCHES = np.radians([0, -25, 25])
"""A head that lies as its header says may still have the chin up or down, and old heads often do."""
_FINALISTS = 6
_FROM_INSIDE = 0.92
"""The fine fit starts this small and grows to the brain's edge. Started large, it can stop at the scalp."""
_LAST_SIZES = (0.96, 1.0, 1.04)
_CLEARLY_BETTER = 0.05
"""Right fits of old heads scored at least 0.1 more than their best wrong ones."""
_BELIEVABLE, _CONVINCING, _CERTAIN = 0.45, 0.55, 0.65
"""Correlations in detail. Right fits gave 0.45 (very old heads) to 0.85. A young head that was fitted in
a wrong orientation gave up to 0.56, so only a certain fit spares the search round the sphere."""
_HALF_TURNS = [euler2mat(**{axis: np.pi}) for axis in "xyz"]
"""The orientations that are most easily taken for the header's."""
_MOST_STRETCH = 1.6
"""The largest scale over the smallest. With poor contrast, a wrong fit can win by stretching twofold."""
_UPRIGHT = Grid.upright((96, 96, 96), (-100, -140, -150), np.array([200, 260, 280]) / 95)
_SMALLEST_HEAD_ML, _LARGEST_STRIPPED_ML = 1900, 2800
_STRIPPED_RATIO = 1.4
"""A stripped scan has signal in little more than its brain. Zeroing the air does not make a head so."""
_LOOSE_RATIO = 1.08
"""Well-stripped scans gave 0.95 to 1.01, and those that kept 4 mm around the brain 1.11."""


@dataclass(frozen=True, eq=False)
class Pose:
    matrix: np.ndarray
    """A rough affine from template world points to the scan's."""
    stripped: bool
    """Whether the scan is to be taken as a brain without its skull."""
    loose: bool = False
    """Whether its stripping left so much around the brain that the rest must be removed."""

    def save(self, path: Path) -> Path:
        return write_json(path, vars(self) | {"matrix": self.matrix.tolist()})

    @classmethod
    def load(cls, path: Path | str) -> "Pose":
        content = read_json(Path(path))
        return cls(**content | {"matrix": np.array(content["matrix"])})


@Caption("Head localisation", "fit of the template's head")
def find_pose(head: Image, skull_strip: str = "auto", device: str = "cpu") -> Pose:
    """Fit the template to a conformed scan, and find out whether its skull was already removed."""
    small, signal_ml = coarsen(head, 2), _volume_ml(has_signal(head))
    coarse = without_shading(coarsen(small, 4))
    # Where the skull is bright or gone, only the outermost edge shows where the brain ends.
    scalp_first = signal_ml < _SMALLEST_HEAD_ML
    matrix = _best_fit(coarse, scalp_first)
    if not linear.is_plausible(matrix):
        raise ScanError("no whole brain was found in it")
    if signal_ml > _LARGEST_STRIPPED_ML:
        return Pose(matrix, stripped=skull_strip == "skip")
    brain = _rough_brain(small, matrix, device)
    stripped = signal_ml < _STRIPPED_RATIO * _volume_ml(brain)
    if stripped and brain.data.any():  # With no skull to hold it, the template's head has grown too wide.
        matrix = linear.refine(_bulk(coarsen(brain, 4), with_scalp=True), [_stripped_target()], matrix)
    if skull_strip != "auto":
        return Pose(matrix, stripped=skull_strip == "skip")
    return Pose(matrix, stripped, loose=stripped and signal_ml > _LOOSE_RATIO * _volume_ml(brain))


def has_signal(head: Image) -> Image:
    """Where a conformed scan is above its background. Resampling leaves faint ripples there."""
    return head.with_data(head.data > 10)


def white_level(head: Image, matrix: np.ndarray) -> float:
    """About the intensity of white matter, given a rough fit of the template."""
    distance = template.distance_from_brain()
    inside = distance.data[::3, ::3, ::3] == 0
    seen = resample(head, Grid(inside.shape, distance.affine @ np.diag([3, 3, 3, 1])), matrix)
    return max(float(np.quantile(seen.data[inside], 0.85)), 1e-6)


def _volume_ml(mask: Image) -> float:
    return float(np.count_nonzero(mask.data) * mask.grid.voxel_ml)


def _rough_brain(head: Image, matrix: np.ndarray, device: str) -> Image:
    seen = resample(head, Grid(_UPRIGHT.shape, matrix @ _UPRIGHT.affine), device=device)
    mask = (deepbet.brain_probability(deepbet.WHOLE_HEAD, seen.data, device) > 0.5) & (seen.data > 30)
    return seen.with_data(seen.data * (cc3d.largest_k(mask, 1, connectivity=6, binary_image=True) > 0))


def _best_fit(head: Image, with_scalp: bool) -> np.ndarray:
    """Search more widely, and then with the other view of the scalp, for as long as the fit is in doubt."""
    search = _Search(head, with_scalp)
    score, matrix = search.best(_HALF_TURNS)
    if score >= _CERTAIN:
        return matrix
    score, matrix = found = search.best(_rotations())
    if score >= _CONVINCING:
        return matrix
    turns = [linear.nearest_rigid(matrix)[:3, :3]] if score >= _BELIEVABLE else _rotations()
    return max(found, _Search(head, not with_scalp).best(turns), key=lambda fit: fit[0])[1]


class _Search:
    """Fits of the template to one view of a head. Those from the header's orientation are made only once."""

    def __init__(self, head: Image, with_scalp: bool) -> None:
        self._head, self._bulk, self._targets = head, _bulk(head, with_scalp), _targets(with_scalp)
        self._flesh = apply_affine(head.affine, np.argwhere(_is_flesh(head.data)))
        self._as_header = self._rough_fits([euler2mat(x=pitch) for pitch in _PITCHES])

    def best(self, turns: list[np.ndarray]) -> tuple[float, np.ndarray]:
        """The best score and its fit. The header is believed unless a turn is clearly better."""
        fits = zip(self._as_header, self._rough_fits(turns), strict=True)
        matrices, bulk_scores = map(np.concatenate, fits)
        detail, fine = _detail(self._head, matrices[bulk_scores.argmax()]), self._targets[2]
        matrices, detail_scores = linear.fit(detail, fine, matrices @ linear.resized(_FROM_INSIDE), steps=9)
        scores = (bulk_scores + detail_scores) / 2
        scores[: len(_PITCHES)] += _CLEARLY_BETTER
        best = max(range(len(scores)), key=lambda index: (_is_head_shaped(matrices[index]), scores[index]))
        sizes = np.stack([matrices[best] @ linear.resized(size) for size in _LAST_SIZES])
        matrices, last_scores = linear.fit(detail, fine, sizes, steps=25)
        matrix = matrices[last_scores.argmax()]
        return float(last_scores.max()) if _is_head_shaped(matrix) else -1, matrix

    def _rough_fits(self, rotations: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The most promising fits to the head's large shapes, and their scores."""
        coarse, middle, _ = self._targets
        starts = np.stack([_start(self._flesh, rotation) for rotation in rotations])
        matrices, scores = linear.fit(self._bulk, coarse, starts, steps=15)
        return linear.fit(self._bulk, middle, matrices[np.argsort(-scores)[:_FINALISTS]], steps=8)


def _is_head_shaped(matrix: np.ndarray) -> bool:
    return linear.is_plausible(matrix) and np.linalg.cond(matrix[:3, :3]) < _MOST_STRETCH


def _is_flesh(data: np.ndarray) -> np.ndarray:
    return data > 0.7 * data[data > 0.01 * data.max()].mean()


def _start(flesh: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """Where the brain would be in a head turned like this, given the ``(n, 3)`` points of its flesh."""
    up = rotation[:, 2]
    height = flesh @ up
    level = np.quantile(height, 0.999) - _CENTER_DEPTH_MM
    middle = flesh[height > level].mean(0)
    return linear.placed(rotation * _TYPICAL_SCALE, middle + up * (level - middle @ up))


def _padded(head: Image) -> Image:
    """Air all round, since a tight field of view can end at the scalp."""
    return Image(np.pad(head.data, 3), head.affine @ from_matvec(np.eye(3), [-3] * 3))


def _without_scalp(head: Image) -> Image:
    """The head without its outer 6 to 12 mm. An old scalp outshines the brain, and a fit would follow it."""
    flesh = _is_flesh(head.data)
    enclosed = np.zeros(flesh.shape, int)
    for axis in range(3):
        enclosed += (flesh.cumsum(axis) > 0) & np.flip(np.flip(flesh, axis).cumsum(axis) > 0, axis)
    depth = blur(head.with_data(enclosed >= 2), 6).data
    return head.with_data(head.data * ((depth - 0.85) / 0.13).clip(0, 1))


def _bulk(head: Image, with_scalp: bool) -> Image:
    """The head's large shapes, for a fit that starts far off. As ratios, they have no bias field."""
    head = _padded(head)
    if with_scalp:
        data = np.minimum(head.data, np.quantile(head.data[_is_flesh(head.data)], 0.85))
    else:  # A morphological opening removes what is left of the scalp.
        eroded = -functional.max_pool3d(-as_tensor(_without_scalp(head).data)[None], 3, 1, 1)
        data = functional.max_pool3d(eroded, 3, 1, 1)[0].numpy()
    surroundings = blur(head.with_data(data), 16).data
    return head.with_data(data / (data + surroundings + 0.3 * surroundings.max() + 1e-6))


def _detail(head: Image, matrix: np.ndarray) -> Image:
    """The skull, fissures and ventricles, which place a fit exactly. Fat is dimmed to white matter."""
    head = _padded(head.with_data(np.minimum(head.data, white_level(head, matrix))))
    surroundings = blur(head, 6).data
    return head.with_data(
        (head.data / (head.data + surroundings + 0.02 * surroundings.max() + 1e-6)).clip(0.3, 0.55)
    )


@cache
def _targets(with_scalp: bool) -> tuple[linear.Target, linear.Target, linear.Target]:
    head = coarsen(template.load_head(), 4)
    bulk, detail = _bulk(head, with_scalp), _detail(head, np.eye(4))
    return (
        linear.prepare_target(bulk, _near_brain(10), 8 if with_scalp else 10, keep_shape=True),
        linear.prepare_target(bulk, _near_brain(10), 6),
        linear.prepare_target(detail, _near_brain(7), 4),
    )


@cache
def _stripped_target() -> linear.Target:
    head, distance = template.load_head(), template.distance_from_brain()
    brain = coarsen(head.with_data(head.data * (distance.data < 1)), 4)
    return linear.prepare_target(_bulk(brain, with_scalp=True), _near_brain(12), 8)


def _near_brain(reach_mm: float) -> Image:
    distance = template.distance_from_brain()
    return _padded(distance.with_data(distance.data < reach_mm))


@cache
def _rotations() -> list[np.ndarray]:
    """72 rotations: the top of the head in 12 evenly spread directions, each with 6 turns about it."""
    tilt, sixth, fifth = np.arctan(2), np.pi / 3, 2 * np.pi / 5
    poles = [(0.0, 0.0), (np.pi, 0.0)]
    poles += [(tilt, k * fifth) for k in range(5)] + [(np.pi - tilt, (k + 0.5) * fifth) for k in range(5)]
    return [
        euler2mat(z=azimuth) @ euler2mat(x=polar) @ euler2mat(z=turn * sixth - azimuth)
        for polar, azimuth in poles
        for turn in range(6)
    ]
