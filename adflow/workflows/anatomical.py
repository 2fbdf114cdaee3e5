"""From one raw T1w file to all of its finished images and tables, in the work folder."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name

from nipype import IdentityInterface, Merge, Node

from adflow import __version__
from adflow.anatomy.conform import conform
from adflow.anatomy.edited_mask import brain_mask
from adflow.anatomy.lesions import correct_tissues
from adflow.anatomy.pose import find_pose
from adflow.anatomy.regions import label_regions, outline_hippocampi, place_atlas
from adflow.anatomy.thickness.measure import measure_thickness
from adflow.bids.products import PRODUCTS, product_of
from adflow.captions import Caption
from adflow.data.regions import COARSEST_FOR_THICKNESS_MM
from adflow.engines.registry import ENGINES, call_with
from adflow.interfaces.step import node
from adflow.workflows.base import (
    ENGINE_INPUTS,
    ENGINE_OUTPUTS,
    SHARES_PROCESS,
    DescribedWorkflow,
    connect_by_name,
    ports,
    same,
)

PORTS = tuple(product.port for product in PRODUCTS if product.port)
"""The finished files that are outputs by name."""

_HEAD_FIT = """Following Bae et al. [@bae2020], a head that had not been stripped was fitted rigidly to the
    template's with ANTs [@tustison2021], on a 1 mm grid of 256³ voxels."""
_EXTRACTION = {
    "auto": "The brain was extracted with deepbet {} [@fisch2024], unless the scan was skull-stripped.",
    "force": "The brain was extracted with deepbet {} [@fisch2024].",
    "skip": "The images had been skull-stripped beforehand.",
}
_OUTPUTS = f"""
## Tissue segmentation
Hypointense lesions, found where the warped template has only WM, were measured and counted as WM.
Wide cavities were counted as CSF.

## Tissue maps in template space
The tissue maps were warped to the template at 1 mm (157×189×156 voxels), with and without modulation by the
Jacobian determinant.

## Regional volumes
The CerebrA atlas [@manera2020] was warped to each scan, and each region's volume was measured from the tissue
maps. Each hippocampus was segmented by a 3D U-Net [@ronneberger2015], guided by the atlas, that had been
trained on manual labels from the Medical Segmentation Decathlon [@antonelli2022].
The entorhinal cortex was placed by a separate warp to the symmetric template, without the dura.
Intracranial volume was that of the brain mask, grown to the inner table of the skull.

## Cortical thickness
The borders of the cortex were located on the bias-corrected image, along rays at right angles to the white
surface, where the intensity lay halfway between the local intensities of the two tissues. Thickness was the
distance from the outer border to the nearest point of the inner one, averaged over each region's surface. It
was measured only in scans with voxels of at most {COARSEST_FOR_THICKNESS_MM:g} mm. The Alzheimer's signature
was the mean of the entorhinal, fusiform, inferior temporal and middle temporal cortex [@jack2017].

## Medial temporal lobe slices
Following Bae et al. [@bae2020], 30 coronal slices (y = −38 to −9 mm) were cut from the rigidly aligned brain,
and each was scaled from 0 to 1.

## Quality control
Automatic checks of coverage, contrast, noise, artefacts, the brain mask and the registration gave each scan a
pass, a warning or a fail.

## Acknowledgements
The hippocampus network learned from scans and labels of Vanderbilt University Medical Center (CC BY-SA 4.0).
"""


def init_brain_wf(
    *,
    engine: str = "fast",
    skull_strip: str = "auto",
    device: str = "auto",
    mask_method: str = "",
    name: str = "brain",
) -> DescribedWorkflow:
    """Conform a scan, find how the head lies, and extract the brain.

    ``mask_method`` is the sentence for the methods text that says where the input ``mask`` came from.

    Inputs
        t1w
        mask: optional. A brain mask on the scan's grid, to use instead of adflow's own
    Outputs
        head, remarks, pose, brain
    """
    extraction = mask_method or _EXTRACTION[skull_strip].format(version("deepbet"))
    fits_head = ENGINES[engine].fits_head
    workflow = DescribedWorkflow(
        name,
        f"""## Preprocessing
        Each scan was reoriented, and any axis sampled more finely than 0.9 mm was resampled to 1 mm.
        {_HEAD_FIT if fits_head else ""}

        {extraction}""",
    )
    inputnode, outputnode = ports(("t1w", "mask"), (*ENGINE_INPUTS, "remarks"))
    inputnode.caption = Caption("T1-weighted scan", "raw, from a BIDS dataset")
    read = node(conform, "head", "remarks")
    pose = node(find_pose, "pose", skull_strip=skull_strip, device=device)
    caption = Caption("Brain extraction", "the user's mask", "brain mask") if mask_method else None
    extract = node(brain_mask, "brain", caption=caption, device=device)
    workflow.connect([(read, pose, same("head"))])
    if fits_head:
        rough, pose = pose, node(resolve_name("adflow.engines.ants:fit_head"), "pose", name="rigid_head")
        workflow.connect([(read, pose, same("head")), (rough, pose, same("pose"))])
    workflow.connect(
        [
            (inputnode, read, [("t1w", "path")]),
            (inputnode, extract, same("mask")),
            (read, extract, same("head")),
            (pose, extract, same("pose")),
            (read, outputnode, same("head", "remarks")),
            (pose, outputnode, same("pose")),
            (extract, outputnode, same("brain")),
        ]
    )
    return workflow


def init_apply_wf(*, device: str = "auto", name: str = "apply") -> DescribedWorkflow:
    """Make every derivative from an engine's estimates, with a node for each function in ``PRODUCTS``.

    Inputs
        head, pose, remarks, and an engine's outputs
    Outputs
        files: finished files, named by their suffixes
        gm, wm, csf, mask, volumes and the other ``PORTS``: some of the same files, one by one
        tissues: the engine's, with lesions as WM and cavities as CSF
    """
    workflow = DescribedWorkflow(name, _OUTPUTS)
    inputnode, outputnode = ports(("head", "pose", "remarks", *ENGINE_OUTPUTS), ("files", "tissues", *PORTS))
    functions = dict.fromkeys(product.made_by for product in PRODUCTS if product.made_by)
    writers = [node(resolve_name(function), "files", device=device) for function in functions]
    correct = node(correct_tissues, "tissues", "lesions", name="lesions_and_cavities", device=device)
    steps = [
        correct,
        node(place_atlas, "atlas", device=device),
        node(outline_hippocampi, "right_hippocampus", "left_hippocampus", device=device),
        node(label_regions, "regions", "volumes_ml"),
        node(measure_thickness, "thickness", "thickness_mm", "borders", name="cortical_thickness"),
        *writers,
    ]
    for step in steps:
        step.plugin_args = {SHARES_PROCESS: True}
    # From the first step on, ``tissues`` names the corrected maps.
    uncorrected = Node(IdentityInterface(["engine_tissues"]), "uncorrected")
    workflow.connect(inputnode, "tissues", uncorrected, "engine_tissues")
    connect_by_name(workflow, inputnode, [uncorrected, *steps])
    gather = Node(Merge(len(writers), ravel_inputs=True), "gather", run_without_submitting=True)
    workflow.connect(
        [
            *((writer, gather, [("files", f"in{index}")]) for index, writer in enumerate(writers, 1)),
            (gather, outputnode, [("out", "files")]),
            (correct, outputnode, same("tissues")),
        ]
    )
    for function, writer in zip(functions, writers, strict=True):
        # Each port comes straight from its writer, so that the graph shows which step feeds a later one.
        if own := tuple(product.port for product in PRODUCTS if product.port and product.made_by == function):
            named = node(files_by_port, *own, name=f"{writer.name}_ports", ports=own)
            named.run_without_submitting = True
            workflow.connect([(writer, named, same("files")), (named, outputnode, same(*own))])
    return workflow


def files_by_port(files: list[Path], ports: Sequence[str]) -> list[Path] | Path:
    found = [next(file for file in files if product_of(file.name).port == port) for port in ports]
    return found if len(ports) > 1 else found[0]


def init_anatomical_wf(
    *,
    engine: str = "fast",
    skull_strip: str = "auto",
    device: str = "auto",
    threads: int = 1,
    spm_command: str | None = None,
    release: str | None = None,
    mask_method: str = "",
    name: str = "anatomical",
) -> DescribedWorkflow:
    """Process one scan, writing nothing outside the work folder.

    Inputs
        t1w: a raw T1-weighted NIfTI file
        mask: optional. See ``init_brain_wf``
    Outputs
        files: every derivative, named by its suffix (``label-GM_probseg.nii.gz``...)
        gm, wm, csf, mask, volumes and the other ``PORTS``: some of the same files, one by one
        corrected, tissues, rigid, warp, normalization: see ``base.ENGINE_OUTPUTS``
    """
    workflow = DescribedWorkflow(
        name,
        f"""## Preprocessing
        T1-weighted scans were processed with adflow {__version__} (*{engine}* engine), a BIDS App
        [@gorgolewski2016] built on Nipype {version("nipype")} [@gorgolewski2011].

        ## Acknowledgements
        adflow uses PyTorch {version("torch").partition("+")[0]} [@paszke2019], NumPy [@harris2020], SciPy
        [@virtanen2020], OpenCV [@bradski2000], NiBabel [@nibabel], cc3d [@cc3d] and fill-voids
        [@fillvoids].""",
    )
    inputnode, outputnode = ports(("t1w", "mask"), ("files", *PORTS, *ENGINE_OUTPUTS))
    brain = init_brain_wf(engine=engine, skull_strip=skull_strip, device=device, mask_method=mask_method)
    options = {"device": device, "threads": threads, "spm_command": spm_command, "release": release}
    estimate = call_with(ENGINES[engine].workflow, **options)
    apply = init_apply_wf(device=device)
    unchanged = [name for name in ENGINE_OUTPUTS if name != "tissues"]
    between = {"source": "outputnode", "target": "inputnode"}
    workflow.connect(
        [
            (inputnode, brain, same("t1w", "mask", target="inputnode")),
            (brain, estimate, same(*ENGINE_INPUTS, **between)),
            (brain, apply, same("head", "pose", "remarks", **between)),
            (estimate, apply, same(*ENGINE_OUTPUTS, **between)),
            (estimate, outputnode, same(*unchanged, source="outputnode")),
            (apply, outputnode, same("files", "tissues", *PORTS, source="outputnode")),
        ]
    )
    return workflow
