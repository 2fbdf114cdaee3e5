"""A user's atlas in a scan's own space, from the scan's published derivatives."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from adflow.anatomy.atlas import Atlas, read_atlas
from adflow.bids import names
from adflow.bids.names import MNI, TISSUES, Scan
from adflow.bids.publish import withholds_images
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.captions import Caption
from adflow.engines.fast.affine import align
from adflow.engines.fast.warp import fit_warp
from adflow.files import write_json
from adflow.imaging import itk
from adflow.imaging.grid import Box
from adflow.imaging.image import bounding_box, load_image, save_image
from adflow.imaging.sampling import Voxels
from adflow.imaging.transforms import Warp


@Caption("Further parcellations", "the user's atlases", "regional volumes")
def atlas_labels(
    qc: Path,
    out_dir: Path,
    scan: Scan,
    space: str,
    atlases: Sequence[Path],
    folder: Path,
    device: str = "cpu",
) -> list[Path]:
    """Write each atlas's labels and volumes, and the table that lists them."""
    read, withheld = [read_atlas(file) for file in atlases], withholds_images(read_tsv(qc)[0])
    rows = [
        {"atlas": a.name, "digest": a.digest, "status": "images_withheld" if withheld else "ok"} for a in read
    ]
    files = [write_tsv(folder / names.ATLASES, rows)]
    if withheld:
        return files
    whole = load_image(scan.path(out_dir, names.BRAIN_MASK), np.uint8)
    box = bounding_box(whole, 8)
    mask = whole.crop(box)
    inside = mask.data > 0
    points = _warp(out_dir, scan, space, box, device).template_points(mask.grid, Voxels(inside, device))
    tissues = {t: load_image(scan.path(out_dir, names.tissue_map(t))).data[box][inside] for t in TISSUES}
    for atlas in read:
        labels = atlas.at(points.cpu().numpy().T)
        data = np.zeros(inside.shape, np.min_scalar_type(max(atlas.regions)))
        data[inside] = labels
        stem = f"desc-{atlas.name}_dseg"
        files += [
            save_image(mask.with_data(data), folder / f"{stem}.nii.gz", pad_to=whole.grid),
            write_tsv(folder / f"{stem}.tsv", _volumes(atlas, labels, tissues, mask.grid.voxel_ml)),
            write_json(folder / f"{stem}.json", {"AtlasDigest": atlas.digest}),
        ]
    return files


def _warp(out_dir: Path, scan: Scan, space: str, box: Box, device: str) -> Warp:
    """The scan's warp to the atlases' space. If the engine has another space, the scan is registered anew."""
    stored = scan.path(out_dir, names.transform("T1w", space))
    affine = itk.read_affine(stored)
    if space == MNI:
        inverse = itk.read_field(scan.path(out_dir, names.transform(space, "T1w")))
        return Warp(affine, itk.read_field(stored), inverse, device)
    return fit_warp(*align(load_image(scan.path(out_dir, names.PREPROC_T1W)).crop(box), affine), device)


def _volumes(
    atlas: Atlas, labels: np.ndarray, tissues: dict[str, np.ndarray], voxel_ml: float
) -> list[dict[str, object]]:
    place, size = np.searchsorted([0, *atlas.regions], labels), len(atlas.regions) + 1
    weights = {"volume_ml": None} | {f"{name.lower()}_ml": values for name, values in tissues.items()}
    sums = {column: np.bincount(place, values, size) * voxel_ml for column, values in weights.items()}
    return [
        {"index": index, "name": name} | {column: round(float(ml[at]), 4) for column, ml in sums.items()}
        for at, (index, name) in enumerate(atlas.regions.items(), 1)
    ]
