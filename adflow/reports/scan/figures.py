"""The figures of one scan. They show its skull-stripped derivatives, or :mod:`.rim`, and so no face."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from adflow.bids import names
from adflow.bids.inputs import raw_source
from adflow.bids.names import Scan
from adflow.errors import ScanError
from adflow.imaging import template
from adflow.imaging.itk import read_affine
from adflow.reports.scan import cortex, rim
from adflow.reports.slices import (
    WHOLE_BRAIN,
    Figure,
    Panel,
    Plane,
    Volume,
    greys,
    heat,
    outline,
    panels,
    peak,
    template_brain,
    tint,
)

_TISSUE_COLOURS = ((255, 120, 40, 95), (255, 255, 255, 0), (40, 150, 255, 130))
"""GM, WM and CSF. White matter stays clear, so that its border can be judged against the image."""
_TEMPLATE_WHITE = 0.87
"""The template's intensity at the border of grey and white matter."""
_ALONG_HIPPOCAMPI = tuple(Plane(0, x, (0, -22, -13), (112, 58)) for x in (-31, -26, -21, 31, 26, 21))
"""A row for each side, from lateral to medial."""
_THROUGH_WHITE_MATTER = tuple(Plane(2, z) for z in (4, 16, 28, 38))
_TEMPORAL_REGIONS = ("Hippocampus", "Amygdala", "Entorhinal")
_NO_RIM = " Nothing outside the mask can be shown, because the raw scan could not be found."
_WHOLE_MM = 100
"""A saliency map that is longer than this along an axis spans the brain."""


class ScanFigures:
    """Native images are cut along the template's axes, so a head that lay on its side is drawn upright."""

    def __init__(self, out_dir: Path, scan: Scan, space: str, bids_dir: Path) -> None:
        self._out_dir, self._scan, self._space, self._bids_dir = out_dir, scan, space, bids_dir
        self._to_native = read_affine(scan.path(out_dir, names.transform("T1w", space)))
        self._brain = self._open(names.PREPROC_T1W, self._to_native)
        self._regions = self._open(names.REGIONS, self._to_native)
        self.tissues = self._open(names.TISSUE_LABELS, self._to_native)

    @cached_property
    def head(self) -> rim.Slices:
        """The slices with a rim of the head, or if there are none, without it."""
        return self._with_rim or rim.cut_with_rim(self._brain, self._brain)

    @cached_property
    def _with_rim(self) -> rim.Slices | None:
        """For a result that was stored without them, they are cut from the raw scan."""
        if stored := rim.read_rim_picture(self._scan.path(self._out_dir, names.RIM_SLICES)):
            return stored
        from adflow.anatomy.conform import conform  # It loads PyTorch.

        with suppress(ScanError):
            if source := raw_source(self._bids_dir, self._scan):
                head, _ = conform(self._bids_dir / source)
                return rim.cut_with_rim(Volume.of(head, self._to_native), self._brain)
        return None

    def temporal_parts(self, plane: Plane) -> dict[str, np.ndarray]:
        """The medial temporal regions and the mask, by the names of their lines in ``style.css``."""
        labels = self._regions.cut(plane, order=0)
        parts = {name.lower(): np.isin(labels, template.region_indices(name)) for name in _TEMPORAL_REGIONS}
        return parts | {"mask": self.tissues.cut(plane, order=0) > 0}

    def _temporal_outlines(self, plane: Plane) -> dict[str, str]:
        return {name: outline(part) for name, part in self.temporal_parts(plane).items()}

    def temporal_lobes(self) -> Figure:
        left, right = rim.ALONG_TEMPORAL
        planes = [*rim.TEMPORAL, left, rim.THROUGH_POLES, right]
        return Figure(
            "Temporal lobes",
            "Red: the brain mask. Green: hippocampus. Yellow: amygdala. Violet: entorhinal cortex. "
            "The red line should run around the lobes, from the poles (y = 14) backwards. If it runs through "
            "them, brain was cut away, and these volumes are too small."
            + ("" if self._with_rim else _NO_RIM),
            panels(planes, self.head.__getitem__, self._temporal_outlines, white=1),
        )

    def hippocampus(self) -> Figure:
        planes = [*_ALONG_HIPPOCAMPI, *_temporal_planes(-36, -11)]
        return Figure(
            "Hippocampus",
            "Sagittal slices through the left hippocampus (x below 0) and the right, then coronal slices "
            "from tail to head. The green line is the hippocampus as it was measured.",
            panels(planes, self._brain.cut, partial(_hippocampus, self._regions)),
        )

    def lesions(self) -> Figure:
        mask = self._open(names.LESIONS, self._to_native)
        return Figure(
            "White matter lesions",
            "The red lines are the dark lesions that were measured. They count as white matter. "
            "A T1w shows less of a lesion than a FLAIR does.",
            panels(_THROUGH_WHITE_MATTER, self._brain.cut, partial(_mask, mask)),
        )

    def thickness(self) -> list[Figure]:
        """For a scan whose thickness was measured."""
        surface = cortex.surface(self._open(names.THICKNESS_MAP, self._to_native))
        dots = self._scan.path(self._out_dir, names.BORDER_DOTS)
        return [surface, cortex.borders(dots, self._brain)] if dots.exists() else [surface]

    def saliency(self, file: Path, title: str) -> Figure:
        """The map on the anatomy that the model read, in that model's space."""
        saliency = Volume.open(file)
        anatomy, regions = self._in_space(file.name.removeprefix(f"{self._scan.name}_space-").split("_")[0])
        planes = _planes_through(saliency)
        maps = [ndimage.gaussian_filter(saliency.cut(plane), 0.8) for plane in planes]
        pictures, top = greys([anatomy.cut(plane) for plane in planes]), peak(maps, 99.5)
        return Figure(
            title,
            "Red to yellow: the voxels that move the model's score most. This is where the network looks, "
            "not where disease is." + (" The green line is the hippocampus." if regions else ""),
            [
                Panel(plane, picture, heat(values / top), _hippocampus(regions, plane) if regions else {})
                for plane, picture, values in zip(planes, pictures, maps, strict=True)
            ],
        )

    def checks(self) -> list[Figure]:
        """The mask, the tissues, the warp and the rigid slices, for judging by eye."""
        brains = greys([self._brain.cut(plane) for plane in WHOLE_BRAIN])
        tints = (tint(self.tissues.cut(plane, order=0), _TISSUE_COLOURS) for plane in WHOLE_BRAIN)
        tissues = list(map(Panel, WHOLE_BRAIN, brains, tints))
        return [
            Figure(
                "Brain mask",
                "The red line should run between the brain and the skull. Only a narrow rim of the head is "
                "shown, and none near the eyes." + ("" if self._with_rim else _NO_RIM),
                panels(WHOLE_BRAIN, self.head.__getitem__, partial(_mask, self.tissues), white=1),
            ),
            Figure("Tissues", "Orange: grey matter. Blue: CSF. Untinted: white matter.", tissues),
            self._registration(),
            self._rigid_slices(),
        ]

    def _registration(self) -> Figure:
        warped = self._open(names.in_space(self._space, names.PREPROC_T1W))
        other = (
            "" if self._space == names.MNI else f" They are drawn from {names.MNI}, which is a little larger."
        )
        return Figure(
            "Registration",
            f"The brain warped to {self._space}. The lines are the template's edge (yellow) and white matter "
            f"(blue), and should follow the ventricles and the large gyri.{other}",
            panels(WHOLE_BRAIN, warped.cut, _template_outlines),
        )

    def _rigid_slices(self) -> Figure:
        slab, planes = self._open(names.MTL_SLICES), [Plane(1, y) for y in (-38, -28, -19, -9)]
        return Figure(
            "Rigid slices",
            "Four of the thirty coronal slices that 2D networks read. They should be level and centred.",
            panels(planes, slab.cut, white=1),
        )

    def _in_space(self, space: str) -> tuple[Volume, Volume | None]:
        """The anatomy in a space, and the regions if a transform on disk leads there."""
        if space == "MNIaffine" and self._space == names.MNI:
            return self._brain, self._regions
        suffix = names.MTL_SLICES if space == "MNIrigid" else names.in_space(space, names.PREPROC_T1W)
        atlas = Volume.open(template.TEMPLATE_DIR / "regions.nii.gz") if space == names.MNI else None
        return self._open(suffix), atlas

    def _open(self, suffix: str, to_image: np.ndarray | None = None) -> Volume:
        return Volume.open(self._scan.path(self._out_dir, suffix), to_image)


@cache
def _template_outlines(plane: Plane) -> dict[str, str]:
    values = template_brain().cut(plane, order=0)
    return {"expected": outline(values > 0), "white": outline(values > _TEMPLATE_WHITE)}


def _mask(volume: Volume, plane: Plane) -> dict[str, str]:
    return {"mask": outline(volume.cut(plane, order=0) > 0)}


def _hippocampus(regions: Volume, plane: Plane) -> dict[str, str]:
    inside = np.isin(regions.cut(plane, order=0), template.region_indices("Hippocampus"))
    return {"hippocampus": outline(inside)}


def _temporal_planes(first: float, last: float) -> list[Plane]:
    return [Plane(1, y, (0, 0, -15), (112, 58)) for y in _spread(first, last, 6)]


def _planes_through(saliency: Volume) -> Sequence[Plane]:
    low, high = saliency.grid.corners.min(0), saliency.grid.corners.max(0)
    if high[1] - low[1] > _WHOLE_MM:
        return WHOLE_BRAIN
    if high[2] - low[2] > _WHOLE_MM:
        return [Plane(1, y) for y in _spread(low[1], high[1], 8)]
    return _temporal_planes(low[1], high[1])


def _spread(first: float, last: float, count: int) -> list[int]:
    return sorted({round(position) for position in np.linspace(np.ceil(first), np.floor(last), count)})
