"""A scan's QC table."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from adflow.anatomy.pose import Pose
from adflow.anatomy.quality.checks import judge
from adflow.anatomy.quality.measures import measure_scan
from adflow.bids import names
from adflow.bids.results import LESION_VOLUME
from adflow.bids.tsv import write_tsv
from adflow.captions import Caption
from adflow.imaging.image import Image, load_image
from adflow.imaging.transforms import Warp

_AROUND_MM = 60
"""No check looks further from the brain."""


@Caption("Quality control", "automatic checks", "verdict, tissue and intracranial volumes")
def quality_control(
    head: Path,
    pose: Pose,
    corrected: Image,
    engine_tissues: Image,
    tissues: Image,
    lesions: Image,
    warp: Warp,
    folder: Path,
    remarks: Sequence[str] = (),
) -> list[Path]:
    near = _around(corrected, load_image(head))
    measures = measure_scan(near, pose.stripped, corrected, engine_tissues, warp, published=tissues)
    measures[LESION_VOLUME] = float(lesions.data.sum(dtype=float)) * lesions.grid.voxel_ml
    return [write_tsv(folder / names.QC, [judge(measures, remarks) | measures])]


def _around(brain: Image, head: Image) -> Image:
    """A copy of that part of the head. A huge field of view would otherwise fill the memory."""
    margins = np.ceil(_AROUND_MM / head.grid.spacing).astype(int)
    sides = zip(head.grid.box_around(brain.grid.corners), margins, head.grid.shape, strict=True)
    near = head.crop(
        tuple(
            slice(max(side.start - margin, 0), min(side.stop + margin, size)) for side, margin, size in sides
        )
    )
    return near.with_data(np.ascontiguousarray(near.data))
