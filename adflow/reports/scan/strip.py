"""A scan's picture on the review page: whole slices above, and the temporal lobes enlarged below."""

import glob
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import PIL.Image
from scipy import ndimage

from adflow.bids.results import Result
from adflow.files import atomic, digest
from adflow.reports.scan.figures import ScanFigures
from adflow.reports.scan.rim import TEMPORAL
from adflow.reports.slices import GAMMA, Plane

_WHOLE = (Plane(0, -26), Plane(0, 5), Plane(1, -22), Plane(2, -16), Plane(2, 12))
_CLOSE_UPS = tuple(plane for plane in TEMPORAL if plane.position not in (4, -20))
_COLOURS = {
    "white": (30, 155, 255),
    "hippocampus": (61, 252, 138),
    "amygdala": (255, 214, 10),
    "entorhinal": (224, 130, 255),
    "mask": (255, 59, 48),
}
"""As in ``style.css``."""


def strip_file(out_dir: Path, result: Result) -> Path:
    """The name holds a digest of the images' provenance, so that an outdated picture is never shown."""
    made = digest((result.made and result.made.identity, _WHOLE, _CLOSE_UPS))[:8]
    return out_dir / result.scan.participant_id / "figures" / f"{result.scan.name}_review-{made}.jpg"


def remove_old_strips(out_dir: Path, person: str, results: Sequence[Result]) -> None:
    """Delete the pictures of scans that have been processed again since."""
    for result in (result for result in results if result.processed):
        for file in (out_dir / person / "figures").glob(f"{glob.escape(result.scan.name)}_review-*.jpg"):
            if file != strip_file(out_dir, result) or result.images_withheld:
                file.unlink(missing_ok=True)


def write_strip(file: Path, figures: ScanFigures) -> None:
    above, below = [], []
    for plane in _WHOLE:
        tissues = figures.tissues.cut(plane, order=0)
        above.append(_outlined(figures.head[plane], {"white": tissues == 2, "mask": tissues > 0}))
    for plane in _CLOSE_UPS:
        parts = {name: _doubled(inside) > 0.5 for name, inside in figures.temporal_parts(plane).items()}
        below.append(_outlined(_doubled(figures.head[plane]), parts))
    top, bottom = np.hstack(above), np.hstack(below)
    bottom = np.pad(bottom, ((0, 0), (0, top.shape[1] - bottom.shape[1]), (0, 0)))
    with atomic(file) as partial:
        PIL.Image.fromarray(np.vstack([top, bottom])).save(partial, "jpeg", quality=85, subsampling=0)


def _doubled(values: np.ndarray) -> np.ndarray:
    picture = PIL.Image.fromarray(values.astype(np.float32))
    return np.asarray(picture.resize((2 * picture.width, 2 * picture.height), PIL.Image.Resampling.BILINEAR))


def _outlined(values: np.ndarray, masks: Mapping[str, np.ndarray]) -> np.ndarray:
    """An RGB picture of values from 0 to 1, with the edge of each mask in its colour."""
    picture = np.repeat(255 * values[..., None] ** GAMMA, 3, 2)
    for name, mask in masks.items():
        edge = mask & ~ndimage.binary_erosion(mask, border_value=1)
        picture[edge] = 0.3 * picture[edge] + 0.7 * np.array(_COLOURS[name])
    return picture.astype(np.uint8)
