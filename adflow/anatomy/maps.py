"""The files that are made from an engine's estimates. Each function writes into ``folder``.

A file is named by its suffix, and has a record in :mod:`adflow.bids.products` that names its function.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from adflow.bids import names
from adflow.bids.names import TISSUES
from adflow.bids.products import product_of
from adflow.bids.results import THICKNESS
from adflow.bids.tsv import write_tsv
from adflow.captions import Caption
from adflow.imaging import itk, template
from adflow.imaging.grid import MNI_GRID, MTL_GRID, Grid
from adflow.imaging.image import Image, save_image
from adflow.imaging.resample import resample
from adflow.imaging.threads import each, together
from adflow.imaging.transforms import Warp


@Caption("Native-space maps", "on the scan's own grid", "GM, WM, CSF and lesion maps")
def native_maps(head: Grid, corrected: Image, tissues: Image, lesions: Image, folder: Path) -> list[Path]:
    mask = corrected.data > 0
    gm, wm, csf = tissues.data
    labels = np.where(csf > np.maximum(gm, wm), np.uint8(3), np.uint8(1) + (wm > gm)) * mask
    volumes = {names.PREPROC_T1W: corrected.data, names.BRAIN_MASK: mask, names.TISSUE_LABELS: labels}
    volumes[names.LESIONS] = lesions.data > 0
    volumes.update(zip(map(names.tissue_map, TISSUES), tissues.data, strict=True))
    return save_images({suffix: corrected.with_data(data) for suffix, data in volumes.items()}, folder, head)


@Caption("Spatial normalisation", "Jacobian modulation", "tissue maps in template space")
def template_maps(corrected: Image, tissues: Image, normalization: Warp, folder: Path) -> list[Path]:
    """The brain and its tissue maps in the warp's space, and the transforms."""
    warp, space = normalization, normalization.space
    transforms, images = together(
        lambda: [
            itk.write_to_template(warp, folder / names.transform("T1w", space)),
            itk.write_to_native(warp, folder / names.transform(space, "T1w")),
        ],
        lambda: save_images(_normalized(corrected, tissues, warp), folder),
    )
    return images + transforms


@Caption("Linear alignment", "rigid and affine resampling", "aligned brain, 30 medial temporal slices")
def mtl_slices_and_affine(corrected: Image, rigid: np.ndarray, warp: Warp, folder: Path) -> list[Path]:
    images = {
        names.MTL_SLICES: mtl_slices(corrected, rigid, warp.device),
        names.AFFINE_T1W: resample(corrected, MNI_GRID, warp.affine, device=warp.device),
    }
    return save_images(images, folder)


@Caption("Regional measures", "summed tissue fractions", "volumes and cortical thickness")
def regional_measures(
    head: Grid,
    regions: Image,
    volumes_ml: np.ndarray,
    thickness: Image,
    thickness_mm: np.ndarray,
    folder: Path,
) -> list[Path]:
    rows = [
        {
            "index": index,
            "name": name,
            "volume_ml": round(float(volumes_ml[index]), 4),
            THICKNESS: None if np.isnan(thickness_mm[index]) else round(float(thickness_mm[index]), 4),
        }
        for index, name in template.region_names().items()
    ]
    images = {names.REGIONS: regions.with_data(regions.data.astype(np.uint8))}
    if thickness.data.any():
        images[names.THICKNESS_MAP] = thickness
    return [*save_images(images, folder, head), write_tsv(folder / names.REGION_VOLUMES, rows)]


def mtl_slices(corrected: Image, rigid: np.ndarray, device: str = "cpu") -> Image:
    """Bae's input: 30 coronal slices after a rigid fit, each scaled to run from 0 to 1."""
    slab = resample(corrected, MTL_GRID, rigid, device=device)
    data = slab.data - slab.data.min((0, 2), keepdims=True)
    return slab.with_data(data / np.maximum(data.max((0, 2), keepdims=True), 1e-12))


def save_images(images: Mapping[str, Image], folder: Path, pad_to: Grid | None = None) -> list[Path]:
    """Write images, given by their suffixes, side by side and in the types that their records name."""

    def save(suffix: str) -> Path:
        stored_as = product_of(suffix).stored_as
        dtype, in_template = stored_as and getattr(np, stored_as), bool(names.space_of(suffix))
        return save_image(images[suffix], folder / suffix, dtype, pad_to, in_template)

    return each(save, images)


def _normalized(corrected: Image, tissues: Image, warp: Warp) -> dict[str, Image]:
    jacobian = warp.jacobian(MNI_GRID).data.clip(min=0)  # first, to keep the peak of memory low
    warped = warp.to_template(
        corrected.with_data(np.concatenate([corrected.data[None], tissues.data])), MNI_GRID
    )
    brain, *maps = warped.data
    images = {names.in_space(warp.space, names.PREPROC_T1W): warped.with_data(brain)}
    for tissue, data in zip(TISSUES, maps, strict=True):
        images[names.tissue_map(tissue, warp.space)] = warped.with_data(data)
        images[names.tissue_map(tissue, warp.space, modulated=True)] = warped.with_data(data * jacobian)
    return images
