"""What each derivative's JSON sidecar says."""

from typing import Any

from adflow.bids import names
from adflow.bids.names import TISSUES

_TEMPLATE = "https://www.bic.mni.mcgill.ca/ServicesAtlases/ICBM152NLin2009"
_TISSUE_NAMES = {"GM": "grey matter", "WM": "white matter", "CSF": "cerebrospinal fluid"}


def describe_derivatives(space: str) -> dict[str, dict[str, Any]]:
    """The sidecar's content for each image and transform of a scan, by the ending of its name."""
    stripped: dict[str, Any] = {"SkullStripped": True}
    aligned = stripped | {"SpatialReference": _TEMPLATE}
    described: dict[str, tuple[str, dict[str, Any]]] = {
        names.PREPROC_T1W: ("The bias-corrected brain.", stripped),
        names.BRAIN_MASK: ("The brain mask.", {"Type": "Brain"}),
        names.TISSUE_LABELS: ("The largest tissue fraction in each voxel: 1 GM, 2 WM, 3 CSF.", {}),
        names.REGIONS: ("CerebrA regions, refined with the tissue maps. The table gives their volumes.", {}),
        names.in_space(space, names.PREPROC_T1W): ("The brain, warped to the template.", stripped),
        names.AFFINE_T1W: (f"The brain after a 12-parameter affine fit to {names.MNI}.", aligned),
        names.MTL_SLICES: (
            f"Thirty coronal slices through the medial temporal lobe after a rigid fit to {names.MNI}, "
            "each scaled from 0 to 1.",
            aligned,
        ),
        names.transform("T1w", space): ("ITK transform that moves a native image to the template.", {}),
        names.transform(space, "T1w"): ("ITK transform that moves a template image to the scan.", {}),
    }
    for tissue in TISSUES:
        fraction = f"The fraction of {_TISSUE_NAMES[tissue]} in each voxel"
        described[names.tissue_map(tissue)] = (f"{fraction}.", {})
        described[names.tissue_map(tissue, space)] = (f"{fraction}, warped to the template.", {})
        described[names.tissue_map(tissue, space, modulated=True)] = (
            f"{fraction}, warped and multiplied by the Jacobian determinant so that volume is conserved.",
            {},
        )
    return {ending: {"Description": text, **more} for ending, (text, more) in described.items()}
