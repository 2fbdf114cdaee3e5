"""A user's atlas: reading it, and refusing one that cannot be right. Importing this does not import torch."""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from adflow.bids.names import MNI, counted
from adflow.bids.products import ATLASES, product_of
from adflow.bids.tsv import unguarded
from adflow.cohort.columns import column_key
from adflow.cohort.sheets import read_records
from adflow.errors import DatasetError
from adflow.files import digest, file_digest
from adflow.imaging import template
from adflow.imaging.grid import Grid
from adflow.imaging.image import DamagedImageError, load_users_volume

_NEAR_MM = 4
_LEAST_SHARE = 0.75
"""Of an atlas's labelled voxels that must lie in the template's brain, or that near to it."""
_BACKGROUND = ("background", "unknown", "unlabeled", "unlabelled", "outside", "none", "clear_label")
_SPACE = re.compile(
    r"(?:^|_)(?:space|tpl)-([^_]+)|(FSLMNI152|NLin6(?:A?sym)?|MNI305|Talairach)", re.IGNORECASE
)
_SAME_SPACE = re.compile(r"(MNI|ICBM)(152)?((NLin)?2009[abc]?(A?sym)?)?", re.IGNORECASE)
_SIDES = {"left": -1, "lh": -1, "l": -1, "right": 1, "rh": 1, "r": 1}
"""The sign of x."""
_MIDLINE_MM = 5


@dataclass(frozen=True, eq=False)
class Atlas:
    name: str
    """As in ``desc-<name>``."""
    digest: str
    labels: np.ndarray
    """0 outside the regions."""
    grid: Grid
    regions: dict[int, str]
    notice: str = ""
    """What the user should know of its table."""

    def at(self, points: np.ndarray) -> np.ndarray:
        """The label of the voxel that holds each of ``(n, 3)`` world points."""
        return _nearest(self.labels, self.grid, points, 0)


def atlas_name(file: Path) -> str:
    return re.sub(r"[^0-9A-Za-z]", "", _stem(file))


def check_atlases(files: tuple[Path, ...]) -> list[str]:
    """Refuse what cannot be right, and return notices about the rest."""
    atlases = [read_atlas(file) for file in files]
    names = [atlas.name for atlas in atlases]
    for name in names:
        if not name or names.count(name) > 1 or product_of(f"desc-{name}_dseg.nii.gz").stage != ATLASES:
            raise DatasetError(f"An atlas is named after its file, and '{name}' is in use. Rename the file.")
    return [atlas.notice for atlas in atlases if atlas.notice]


def read_atlas(file: Path) -> Atlas:
    """Read and check an atlas: once, until it or its table changes."""
    table = _find_table(file)
    states = [path.stat() for path in (file, table) if path and path.is_file()]
    return _read_atlas(file, table, tuple((state.st_size, state.st_ctime_ns) for state in states))


@lru_cache(maxsize=16)
def _read_atlas(file: Path, table: Path | None, state: object) -> Atlas:
    """``state`` only tells the cache that a file has changed."""
    _check_space(file)
    labels, grid = _read_labels(file)
    names = _read_names(table) if table else {}
    corners = labels[np.ix_(*([0, -1],) * 3)]
    background = {index for index, name in names.items() if column_key(name) in _BACKGROUND}
    if np.ptp(corners) == 0:  # A label that fills every corner is the space around the brain.
        background.add(int(corners.flat[0]))
    labels[np.isin(labels, list(background))] = 0
    indices = np.unique(labels[labels > 0]).tolist()
    _check_position(file, labels, grid)
    if table and (unnamed := [index for index in indices if index not in names]):
        raise DatasetError(f"{table.name} has no name for the label {unnamed[0]} of {file.name}.")
    regions = {index: names.get(index, f"label {index}") for index in indices}
    _check_sides(file, labels, grid, regions)
    notice = "" if table else f"The regions of {file.name} have no names, as there is no {_stem(file)}.tsv."
    if absent := [names[index] for index in sorted(names.keys() - regions.keys() - background - {0})]:
        notice = (
            f"Regions that have a name but no voxel in {file.name}, and get no volume: {counted(absent)}."
        )
    return Atlas(atlas_name(file), digest((file_digest(file), regions))[:16], labels, grid, regions, notice)


def _stem(file: Path) -> str:
    return re.sub(r"\.nii(\.gz)?$", "", file.name, flags=re.IGNORECASE)


def _find_table(file: Path) -> Path | None:
    """As in TemplateFlow, one table may serve the atlas at all resolutions, and in all spaces."""
    parts = _stem(file).split("_")
    for left_out in ((), ("res-",), ("res-", "space-", "tpl-")):
        table = file.with_name("_".join(part for part in parts if not part.startswith(left_out)) + ".tsv")
        if table.exists():
            return table
    return None


def _check_space(file: Path) -> None:
    """Other MNI templates look alike, but their hippocampus lies millimetres away."""
    spaces = ["".join(found) for found in _SPACE.findall(_stem(file))]
    if spaces and not any(map(_SAME_SPACE.fullmatch, spaces)):
        raise DatasetError(
            f"The name of the atlas {file.name} says that it is in {spaces[0]} space. It must be in {MNI}: "
            "use its version for that template, or warp it there and rename it."
        )


def _check_sides(file: Path, labels: np.ndarray, grid: Grid, regions: dict[int, str]) -> None:
    voxels = np.nonzero(labels)
    places = np.searchsorted(list(regions), labels[voxels])
    mean_voxels = np.stack([np.bincount(places, axis) for axis in voxels], 1) / np.bincount(places)[:, None]
    centres = apply_affine(grid.affine, mean_voxels)[:, 0]
    wrong = [
        name for name, x in zip(regions.values(), centres, strict=True) if _side(name) * x < -_MIDLINE_MM
    ]
    if wrong:
        raise DatasetError(
            f"Regions of the atlas {file.name} that lie on the other side than their name says: "
            f"{counted(wrong)}. Left and right are swapped in its table, or the image is mirrored."
        )


def _side(name: str) -> int:
    """Of ``Left-Amygdala``, ``ctx-lh-insula``, ``LeftPutamen`` or ``Precuneus_L``; 0 if none is named."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"(Left|Right)", r" \1 ", name).casefold())
    named = [word for word in words if word in _SIDES]
    # Beside a word for a side, an l stands for lateral and an r for rostral.
    sides = {_SIDES[word] for word in named if len(word) > 1} or {_SIDES[word] for word in named}
    return sum(sides)


def _read_labels(file: Path) -> tuple[np.ndarray, Grid]:
    try:
        image = load_users_volume(file)
    except DamagedImageError as error:
        raise DatasetError(f"The atlas {error}.") from None
    values = np.nan_to_num(image.data)
    labels = np.rint(values).astype(np.int32) if values.dtype.kind == "f" else values.astype(np.int32)
    if labels.min() < 0 or (values.dtype.kind == "f" and np.abs(values - labels).max() > 0.05):
        raise DatasetError(f"The atlas {file.name} must hold whole numbers from 0 up, not probabilities.")
    return labels, image.grid


def _read_names(table: Path) -> dict[int, str]:
    (_, header), *records = read_records(table.name, table.read_bytes(), ("index",))
    columns, names = [column_key(name) for name in header], dict[int, str]()
    for line, cells in (record for record in records if any(map(str.strip, record[1]))):
        row = dict(zip(columns, (" ".join(cell.strip("\0").split()) for cell in cells), strict=False))
        index, name = re.fullmatch(r"(\d+)([.,]0*)?", row.get("index", "")), row.get("name")
        if column_key(row.get("index", "")) == "index":  # the header again
            continue
        if not index or not name or any(map(str.strip, cells[len(columns) :])):
            raise DatasetError(f"{table.name}, line {line}: a row needs one whole index and one name.")
        if names.setdefault(int(index[1]), unguarded(name)) != unguarded(name):
            raise DatasetError(f"{table.name}, line {line}: the index {index[1]} already has another name.")
    return names


def _check_position(file: Path, labels: np.ndarray, grid: Grid) -> None:
    labelled = np.flatnonzero(labels)
    some = np.stack(np.unravel_index(labelled[:: len(labelled) // 50_000 + 1], labels.shape), 1)
    distance = template.distance_from_brain()
    near = _nearest(distance.data, distance.grid, apply_affine(grid.affine, some), np.inf) < _NEAR_MM
    if not len(some) or near.mean() < _LEAST_SHARE:
        raise DatasetError(f"The labels of the atlas {file.name} miss the brain. It must be in {MNI} space.")


def _nearest(data: np.ndarray, grid: Grid, points: np.ndarray, outside: float) -> np.ndarray:
    to_voxels = np.linalg.inv(grid.affine).astype(points.dtype)
    voxels = np.rint(to_voxels[:3, :3] @ points.T + to_voxels[:3, 3:]).astype(np.intp)
    inside = ((voxels >= 0) & (voxels < np.array(grid.shape)[:, None])).all(0)
    return np.where(inside, data[tuple(voxels * inside)], outside)
