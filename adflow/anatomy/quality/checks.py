"""The quality checks, and the verdict that follows from a scan's measures."""

from collections.abc import Mapping, Sequence

from adflow.anatomy.quality.record import Check, over, under
from adflow.bids.names import IMAGES_WITHHELD

_WITHHELD = "no images were written, as the mask may include the face"
_HERE = "adflow.anatomy.quality"

_SIZE, _SHAPE = ("brain_mask_ml",), ("spill_percent",)
_T1W = (*_SHAPE, "gm_wm_ratio")
_SOUND = ("noise_percent", "t1_contrast", "gm_wm_ratio", "missing_ml", "saturated_percent")
_MATCH = ("t1_contrast", "gm_wm_cnr", "template_correlation", "tissue_overlap")

CHECKS = (
    Check(
        "largest_voxel_mm",
        f"{_HERE}.cuts:largest_voxel_mm",
        "The longest side of a voxel",
        "the slices are too thick",
        warn_outside=over(2),
        fail_outside=over(2.5),
        final=True,
    ),
    Check(
        "brain_mask_ml",
        f"{_HERE}.fit:brain_mask_ml",
        "Volume of the brain mask",
        "the brain mask is not the size of an adult brain",
        warn_outside=(900, 2200),
        fail_outside=(700, 2600),
        withholds="images",
    ),
    Check(
        "cut_cm2",
        f"{_HERE}.cuts:cut_cm2",
        "Area over which the brain is cut, by the edge of the field of view or by zeros",
        "part of the brain is cut off or lies outside the field of view",
        warn_outside=over(18),
        fail_outside=over(30),
        needs=_SIZE,
    ),
    Check(
        "intensity_skew",
        f"{_HERE}.contrast:intensity_skew",
        "How far the brightest part of the brain lies above its median, over how far the darkest lies below",
        "the contrast is not T1-weighted: it may be T2 or a diffusion map",
        warn_outside=over(1.45),
        fail_outside=over(1.7),
        needs=_SIZE,
        final=True,
    ),
    Check(
        "missing_ml",
        f"{_HERE}.cuts:missing_ml",
        "The largest part of the brain where the scan has no signal",
        "a part of the brain is missing",
        warn_outside=over(10),
        fail_outside=over(25),
        needs=("cut_cm2", "intensity_skew"),
    ),
    Check(
        "missing_slices",
        f"{_HERE}.slices:missing_slices",
        "About how many slices through the brain are missing, blank or repeated",
        "slices are missing or repeated",
        warn_outside=over(0),
        fail_outside=over(1),
        needs=("largest_voxel_mm", "cut_cm2", "intensity_skew"),
    ),
    Check(
        "saturated_percent",
        f"{_HERE}.artefacts:saturated_percent",
        "Share of the brain that has the brightest value, without vessels",
        "saturation has cut off the brightest values",
        warn_outside=over(1),
        fail_outside=over(3),
        needs=("intensity_skew",),
    ),
    Check(
        "ghost_percent",
        f"{_HERE}.artefacts:ghost_percent",
        "Signal in the air in line with the brain, above the noise, as a share of white matter's",
        "motion has spread ghosts of the head into the air",
        warn_outside=over(0.6),
        fail_outside=over(1.2),
        needs=_SIZE,
        optional=True,
    ),
    Check(
        "ghost_ratio",
        f"{_HERE}.artefacts:ghost_ratio",
        "Signal in the air in line with the brain, over that in the air beside the head",
        "motion has brightened the air in line with the brain",
        warn_outside=over(1.35),
        needs=("ghost_percent",),
        optional=True,
    ),
    Check(
        "misplaced_percent",
        f"{_HERE}.fit:misplaced_percent",
        "Equal to spill_percent if the warped brain is also unlike the template, and else 0",
        "the template was fitted at a wrong angle or place, so the mask holds more than the brain",
        fail_outside=over(1),
        withholds="images",
        needs=(*_SIZE, "intensity_skew"),
    ),
    Check(
        "spill_percent",
        f"{_HERE}.fit:spill_percent",
        "Share of the mask that lies over 8 mm outside the template's brain, before the warp",
        "the mask does not have the shape of a whole human brain: it spills, or this is another species",
        warn_outside=over(2),
        fail_outside=over(3),
        withholds="images",
        needs=("misplaced_percent",),
    ),
    Check(
        "face_ml",
        f"{_HERE}.fit:face_ml",
        "The part of the mask that lies over 8 mm outside the template's brain, towards the eyes and nose",
        "the mask spills into the face",
        warn_outside=over(2),
        fail_outside=over(4),
        withholds="images",
        needs=_SHAPE,
    ),
    Check(
        "ventricle_percent",
        f"{_HERE}.findings:ventricle_percent",
        "Twice the smaller of the two lateral ventricles, roughly, as a share of the mask",
        "the lateral ventricles are far larger than atrophy makes them",
        warn_outside=over(10),
        needs=_SHAPE,
        explains=_MATCH,
    ),
    Check(
        "noise_percent",
        f"{_HERE}.artefacts:noise_percent",
        "Noise as a share of the difference between white and grey matter, times the square root of the "
        "voxel size in mm",
        "noise hides the difference between grey and white matter",
        warn_outside=over(38),
        fail_outside=over(46),
        needs=_SHAPE,
        outlying="high",
    ),
    Check(
        "t1_contrast",
        f"{_HERE}.contrast:t1_contrast",
        "How well brightness follows the template's white matter (a correlation, before the warp)",
        "the contrast is not T1-weighted: it may be T2 or FLAIR",
        warn_outside=under(0.2),
        fail_outside=under(0.15),
        withholds="images",
        needs=_SHAPE,
        final=True,
    ),
    Check(
        "gm_wm_ratio",
        f"{_HERE}.contrast:gm_wm_ratio",
        "Brightness of grey matter over that of white matter",
        "the contrast of grey and white matter is not T1-weighted",
        warn_outside=(0.3, 0.9),
        fail_outside=(0.2, 0.95),
        needs=_SHAPE,
        final=True,
    ),
    Check(
        "csf_gm_ratio",
        f"{_HERE}.contrast:csf_gm_ratio",
        "Brightness of CSF over that of grey matter",
        "the contrast of CSF and grey matter is not T1-weighted",
        warn_outside=over(0.8),
        fail_outside=(0.02, 0.9),
        needs=_SHAPE,
        final=True,
    ),
    Check(
        "edge_coherence",
        f"{_HERE}.artefacts:edge_coherence",
        "How well fine detail agrees with coarse detail (a correlation, along the worst axis)",
        "motion has blurred or doubled the edges in the brain",
        warn_outside=under(0.215),
        fail_outside=under(0.19),
        needs=_SOUND,
    ),
    Check(
        "cavity_ml",
        f"{_HERE}.findings:cavity_ml",
        "The largest thick body of fluid where the template has tissue",
        "there may be a cavity, as after an infarct or surgery",
        warn_outside=over(8),
        needs=_SOUND,
    ),
    Check(
        "mass_ml",
        f"{_HERE}.findings:mass_ml",
        "The largest body of tissue that is brighter or darker than both the template and the other side",
        "there may be a mass or another large lesion",
        warn_outside=over(6),
        needs=_SOUND,
    ),
    Check(
        "surface_gap_mm",
        f"{_HERE}.findings:surface_gap_mm",
        "How much deeper under the skin the white matter begins than on the other side",
        "the brain lies far from the skull on one side, as under a subdural collection",
        warn_outside=over(7),
        needs=_SOUND,
    ),
    Check(
        "mask_cut_cm2",
        f"{_HERE}.mask_edge:mask_cut_cm2",
        "The largest patch of the mask's edge that has brain tissue on both sides",
        "the mask cuts through the brain",
        warn_outside=over(1.5),
        needs=_SOUND,
    ),
    Check(
        "fine_detail",
        f"{_HERE}.artefacts:fine_detail",
        "The strength of fine edges over that of coarse ones, in a scan that is fine enough for thickness",
        "the image is more blurred than its voxel size suggests, so the cortex reads too thick",
        warn_outside=under(2.8),
        needs=_SOUND,
        optional=True,
    ),
    Check(
        "wm_snr",
        f"{_HERE}.contrast:wm_snr",
        "Brightness of white matter over its spread",
        needs=_T1W,
    ),
    Check(
        "gm_wm_cnr",
        f"{_HERE}.contrast:gm_wm_cnr",
        "White minus grey matter, over the spread in white matter",
        "white matter is too uneven to be told from grey matter",
        warn_outside=under(2),
        fail_outside=under(1.2),
        needs=_T1W,
        outlying="low",
    ),
    Check(
        "affine_stretch",
        f"{_HERE}.fit:affine_stretch",
        "The largest stretch needed to fit the template, over the smallest",
        "the brain had to be stretched out of shape to fit the template",
        warn_outside=over(1.35),
        fail_outside=over(1.45),
        withholds="images",
    ),
    Check(
        "mask_overlap",
        f"{_HERE}.fit:mask_overlap",
        "Overlap (Dice) of the warped mask with the template's",
        "the brain mask does not match the template's",
        warn_outside=under(0.88),
        fail_outside=under(0.85),
        withholds="images",
        outlying="low",
    ),
    Check(
        "template_correlation",
        f"{_HERE}.fit:template_correlation",
        "Likeness of the warped brain to the template (a correlation, without bright vessels and cavities)",
        "the warped brain does not match the template",
        warn_outside=under(0.75),
        fail_outside=under(0.68),
        withholds="images",
        outlying="low",
    ),
    Check(
        "mtl_correlation",
        f"{_HERE}.fit:mtl_correlation",
        "Likeness of the warped brain to the template around the hippocampus and amygdala (a correlation)",
        "the medial temporal lobe does not match the template's",
        warn_outside=under(0.65),
        fail_outside=under(0.55),
        needs=_SHAPE,
        outlying="low",
    ),
    Check(
        "tissue_overlap",
        f"{_HERE}.fit:tissue_overlap",
        "Overlap (Dice) with the template's grey or white matter, whichever is lower",
        "the tissue maps do not match the template's",
        warn_outside=under(0.68),
        fail_outside=under(0.6),
        needs=_SHAPE,
        outlying="low",
    ),
    Check(
        "least_jacobian",
        f"{_HERE}.fit:least_jacobian",
        "The most that the warp shrinks any place. Below zero, it folds",
        "the warp folds",
        warn_outside=under(0.001),
    ),
)
"""Causes come before their effects, since reasons are given in this order."""
MEANINGS = {check.measure: f"{check.meaning}." for check in CHECKS}


def applies(check: Check, measures: Mapping[str, float | None]) -> bool:
    """Whether the checks that this one needs all applied, and did not fail."""
    needed = (other for other in CHECKS if other.measure in check.needs)
    return all(
        applies(other, measures) and other.verdict(measures[other.measure]) != "fail" for other in needed
    )


def judge(measures: Mapping[str, float | None], remarks: Sequence[str] = ()) -> dict[str, str]:
    """The ``verdict``, its ``reasons`` (failures and their causes first), and whether images are withheld."""
    verdicts = {check: check.verdict(measures[check.measure]) for check in CHECKS if applies(check, measures)}
    failed = {check.measure for check, verdict in verdicts.items() if verdict == "fail"}
    found = [check for check, verdict in verdicts.items() if verdict != "pass"]
    found.sort(key=lambda check: failed.isdisjoint((check.measure, *check.explains)))
    reasons = [*(check.explain(measures[check.measure]) for check in found), *remarks]
    # Images are published only if they are known to be free of the face. A skipped check withholds them.
    withheld = any(verdicts.get(check, "fail") == "fail" for check in CHECKS if check.withholds == "images")
    return {
        "verdict": "fail" if failed else "warn" if reasons else "pass",
        "reasons": "; ".join([*reasons, *([_WITHHELD] if withheld else [])]),
        IMAGES_WITHHELD: "yes" if withheld else "no",
    }
