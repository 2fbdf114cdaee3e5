"""A brain mask that the user has edited, in place of adflow's own."""

from pathlib import Path

import numpy as np

from adflow.anatomy.mask import extract_brain
from adflow.anatomy.pose import Pose
from adflow.captions import Caption
from adflow.errors import ScanError
from adflow.imaging.image import DamagedImageError, Image, bounding_box, load_users_volume
from adflow.imaging.resample import resample

_MARGIN_MM = 8
_TOLERANCE_MM = 1.5
"""Between the corners of two grids of one scan, such as its own and adflow's 1 mm one."""


@Caption("Brain extraction", "deepbet, a 3D CNN", "brain mask")
def brain_mask(head: Image, pose: Pose, mask: Path | None = None, device: str = "cpu") -> Image:
    """The brain inside the user's mask if there is one, and otherwise inside adflow's own."""
    return edited_brain(head, mask) if mask else extract_brain(head, pose, device)


def edited_brain(head: Image, mask_file: Path) -> Image:
    """Like ``extract_brain``. The mask may be on the raw scan's grid, with its axes in any order."""
    try:
        mask = load_users_volume(mask_file)
    except DamagedImageError as error:
        raise ScanError(f"its edited mask {error}") from None
    apart = np.linalg.norm(mask.grid.corners[:, None] - head.grid.corners, axis=2).min(0)
    if apart.max() > _TOLERANCE_MM:
        raise ScanError(f"its edited mask, {mask_file.name}, is not on the scan's grid")
    inside = resample(mask.with_data(mask.data >= 0.5), head.grid, mode="nearest").data > 0
    if not inside.any():
        raise ScanError(f"its edited mask, {mask_file.name}, is empty")
    # Holes and islands stay, as the user drew them.
    box = bounding_box(head.with_data(inside), _MARGIN_MM)
    return head.with_data(np.maximum(head.data, 1) * inside).crop(box)
