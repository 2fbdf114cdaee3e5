"""From one raw T1w file to all of its finished images and tables, in the work folder."""

from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name

from nipype import Merge, Node

from adflow import __version__
from adflow.anatomy.conform import conform
from adflow.anatomy.edited_mask import brain_mask
from adflow.anatomy.lesions import correct_tissues
from adflow.anatomy.mask import extract_brain
from adflow.anatomy.pose import find_pose
from adflow.bids.products import PRODUCTS, product_of
from adflow.captions import Caption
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
    "auto": "Unless a scan was already skull-stripped, the brain was extracted with deepbet {} [@fisch2024].",
    "force": "The brain was extracted with deepbet {} [@fisch2024].",
    "skip": "The scans had been skull-stripped beforehand.",
}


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
        f"""Each scan was reoriented to RAS, and axes sampled more finely than 0.9 mm were resampled to 1 mm.
        {_HEAD_FIT if fits_head else ""} {extraction}""",
    )
    inputnode, outputnode = ports(("t1w", "mask"), (*ENGINE_INPUTS, "remarks"))
    read = node(conform, "head", "remarks")
    pose = node(find_pose, "pose", skull_strip=skull_strip, device=device)
    caption = Caption("Brain extraction", "the user's mask", "brain mask") if mask_method else None
    extract = node(brain_mask, "brain", caption=caption or vars(extract_brain)["caption"], device=device)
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
    workflow = DescribedWorkflow(
        name,
        """Dark lesions where the warped template has only white matter were measured and counted as white
        matter, and wide cavities as cerebrospinal fluid. Tissue maps were resampled to a 1 mm grid of
        157×189×156 voxels in the engine's template space,
        with and without modulation by the Jacobian determinant. Thirty coronal slices through the medial
        temporal lobe (y = −38 to −9 mm) were cut from the rigidly aligned brain and each scaled from 0 to 1,
        after Bae et al. [@bae2020]. Regional volumes came from the CerebrA atlas [@manera2020], warped to
        each scan and refined with its tissue maps. Each hippocampus was outlined by a U-Net
        [@ronneberger2015], together with that atlas. It was trained on Vanderbilt University Medical Center's
        scans and manual labels in the Medical Segmentation Decathlon (CC BY-SA 4.0) [@antonelli2022].
        Intracranial volume was that of the brain mask, grown to the inner table of the skull.
        Each scan received an automatic quality verdict.""",
    )
    inputnode, outputnode = ports(("head", "pose", "remarks", *ENGINE_OUTPUTS), ("files", "tissues", *PORTS))
    functions = dict.fromkeys(product.made_by for product in PRODUCTS if product.made_by)
    writers = [node(resolve_name(function), "files", device=device) for function in functions]
    correct = node(correct_tissues, "tissues", "lesions", name="lesions_and_cavities", device=device)
    for step in (correct, *writers):
        step.plugin_args = {SHARES_PROCESS: True}
    connect_by_name(workflow, inputnode, [correct, *writers])
    judges = [step for step in writers if hasattr(step.inputs, "engine_tissues")]
    workflow.connect([(inputnode, step, [("tissues", "engine_tissues")]) for step in judges])
    gather = Node(Merge(len(writers), ravel_inputs=True), "gather", run_without_submitting=True)
    named = node(files_by_port, *PORTS)
    named.run_without_submitting = True
    workflow.connect(
        [
            *((writer, gather, [("files", f"in{index}")]) for index, writer in enumerate(writers, 1)),
            *((gather, target, [("out", "files")]) for target in (named, outputnode)),
            (named, outputnode, same(*PORTS)),
            (correct, outputnode, same("tissues")),
        ]
    )
    return workflow


def files_by_port(files: list[Path]) -> list[Path]:
    return [next(file for file in files if product_of(file.name).port == port) for port in PORTS]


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
        f"""T1-weighted scans were processed with adflow {__version__} and its *{engine}* engine. It is
        built on Nipype {version("nipype")} [@gorgolewski2011], PyTorch {version("torch")} [@paszke2019],
        NumPy [@harris2020], SciPy [@virtanen2020], OpenCV [@bradski2000], NiBabel [@nibabel], cc3d [@cc3d]
        and fill-voids [@fillvoids], and writes BIDS derivatives [@gorgolewski2016].""",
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
