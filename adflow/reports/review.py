"""``group_review.html``: a row of pictures for each scan, and keys to rate it."""

import glob
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from scipy import ndimage

from adflow.bids.names import Scan
from adflow.bids.results import VERDICTS, Result
from adflow.errors import ScanError
from adflow.files import atomic, digest
from adflow.imaging import template
from adflow.imaging.image import Image
from adflow.imaging.threads import ahead
from adflow.reports.page import write_page
from adflow.reports.scan_figures import ScanFigures
from adflow.reports.slices import Plane, Volume, peak
from adflow.study.ratings import read_ratings, why_final

PAGE = "group_review.html"
_WHOLE = (Plane(0, 5), Plane(2, 12), Plane(1, -22))
_CLOSE_UPS = tuple(Plane(1, y, (0, 0, -15), (104, 47)) for y in (-28, -16))
_MASK_PLANES = ((-50, -26, 5, 26, 50), (-80, -50, -22, 12, 45), (-45, -16, 12, 42, 65))
_MASK, _WHITE, _HIPPOCAMPUS = (255, 59, 48), (30, 155, 255), (61, 252, 138)


def write_review_page(
    out_dir: Path,
    dataset: str,
    results: Sequence[Result],
    outliers: Mapping[Scan, list[str]],
    space: str,
    threads: int,
) -> Path:
    """The doubtful scans come first, by adflow's own verdict, so that rating does not change the order."""
    ratings = read_ratings(out_dir)
    shown = sorted(
        (result for result in results if result.processed),
        key=lambda r: (VERDICTS.index(r.automatic_verdict), r.scan not in outliers, r.scan.name),
    )
    pictures = ahead(lambda result: _picture_link(out_dir, result, space), shown, threads)
    rows: list[dict[str, Any]] = [
        {
            "scan": result.scan.name,
            "report": f"{result.scan.participant_id}.html",
            "automatic": result.automatic_verdict,
            "reasons": "; ".join(filter(None, [result.reasons, result.rating_notice])),
            "outlying": ", ".join(outliers.get(result.scan, ())),
            "final": why_final(result),
            "fingerprint": result.made.fingerprint if result.made else "",
            "picture": picture,
        }
        for result, picture in zip(shown, pictures, strict=True)
    ]
    lapsed = {r.scan for r in shown if r.scan in ratings and ratings[r.scan].has_lapsed(r.made)}
    stored = {scan.name: vars(rating) | {"lapsed": scan in lapsed} for scan, rating in ratings.items()}
    content = {"rows": rows, "stored": stored, "key": digest(dataset)[:16]}
    return write_page(out_dir / PAGE, "review.html", dataset=dataset, content=content)


def picture_file(out_dir: Path, result: Result) -> Path:
    """The name holds a digest of the images' provenance, so that an outdated picture is never shown."""
    made = digest(result.made and result.made.identity)[:8]
    return out_dir / result.scan.participant_id / "figures" / f"{result.scan.name}_review-{made}.jpg"


def remove_old_pictures(out_dir: Path, person: str, results: Sequence[Result]) -> None:
    """Delete the pictures of scans that have been processed again since."""
    for result in (result for result in results if result.processed):
        for file in (out_dir / person / "figures").glob(f"{glob.escape(result.scan.name)}_review-*.jpg"):
            if file != picture_file(out_dir, result) or result.images_withheld:
                file.unlink(missing_ok=True)


def write_picture(out_dir: Path, result: Result, brain: Volume, tissues: Volume, regions: Volume) -> None:
    """Three planes with the mask and the white matter outlined, and two through the hippocampi, enlarged."""
    slices = [brain.cut(plane) for plane in (*_WHOLE, *_CLOSE_UPS)]
    white = 1.12 * peak(slices, 99)
    whole, close = [], []
    for plane, values in zip(_WHOLE, slices, strict=False):
        labels = tissues.cut(plane, order=0)
        whole.append(outlined(values / white, {_WHITE: labels == 2, _MASK: labels > 0}))
    for plane, values in zip(_CLOSE_UPS, slices[len(_WHOLE) :], strict=True):
        inside = np.isin(regions.cut(plane, order=0), template.region_indices("Hippocampus"))
        values, edge = (ndimage.zoom(data.astype(np.float32), 2, order=1) for data in (values, inside))
        close.append(outlined(values / white, {_HIPPOCAMPUS: edge > 0.5}))
    close.insert(1, np.zeros((len(whole[0]) - 2 * len(close[0]), close[0].shape[1], 3), np.uint8))
    with atomic(picture_file(out_dir, result)) as partial:
        PIL.Image.fromarray(np.hstack([*whole, np.vstack(close)])).save(
            partial, "jpeg", quality=85, subsampling=0
        )


def outlined(values: np.ndarray, masks: Mapping[tuple[int, int, int], np.ndarray]) -> np.ndarray:
    """An RGB picture of values from 0 to 1, with the edge of each mask in its colour."""
    picture = np.repeat(255 * values.clip(0, 1)[..., None] ** 1.4, 3, 2)
    for colour, mask in masks.items():
        edge = mask & ~ndimage.binary_erosion(mask)
        picture[edge] = 0.4 * picture[edge] + 0.6 * np.array(colour)
    return picture.astype(np.uint8)


def _picture_link(out_dir: Path, result: Result, space: str) -> str | None:
    """The participant's report draws the picture. For results of an earlier release it is drawn here."""
    file = picture_file(out_dir, result)
    if result.images_withheld:
        return None
    with suppress(ScanError):  # An image is missing or damaged.
        if not file.exists():
            write_picture(out_dir, result, *ScanFigures(out_dir, result.scan, space).native_volumes())
        return file.relative_to(out_dir).as_posix()
    return None


def mask_picture(head: Image, brain: Image, to_scan: np.ndarray, folder: Path) -> Path:
    """The mask on the whole head, which shows brain that was cut away. It shows the face too."""
    to_head = [np.linalg.solve(to_scan, image.affine) for image in (head, brain)]
    whole, inside = (Volume(i.data, 1, affine) for i, affine in zip((head, brain), to_head, strict=True))
    rows = [[Plane(axis, at, size=(230, 230)) for at in places] for axis, places in enumerate(_MASK_PLANES)]
    white = 1.12 * peak([inside.cut(plane) for plane in _WHOLE], 99)
    panels = [
        [outlined(whole.cut(p) / white, {_MASK: inside.cut(p, order=0) > 0}) for p in row] for row in rows
    ]
    picture = PIL.Image.fromarray(np.vstack([np.hstack(row) for row in panels]))
    picture.save(folder / "mask_on_head.png")
    return folder / "mask_on_head.png"
