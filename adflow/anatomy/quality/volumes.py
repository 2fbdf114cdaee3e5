"""The volumes in a scan's QC row."""

from adflow.anatomy.intracranial import intracranial_volume
from adflow.anatomy.quality.evidence import Evidence
from adflow.bids.names import TISSUES
from adflow.imaging.image import Image


def measure_volumes(scan: Evidence, maps: Image) -> dict[str, float | None]:
    """In ml, by the name of the column."""
    volumes = maps.data.sum((1, 2, 3), dtype=float) * maps.grid.voxel_ml
    tissues = {f"{name.lower()}_ml": float(volume) for name, volume in zip(TISSUES, volumes, strict=True)}
    icv = None if scan.stripped else intracranial_volume(scan.even_head, scan.corrected, scan.warp.affine)
    return {**tissues, "icv_ml": icv}
