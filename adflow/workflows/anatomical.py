"""From one raw T1w file to all of its finished images and tables, in the work folder."""

from importlib.metadata import version

from nipype import Merge, Node

from adflow import __version__
from adflow.bids.names import ENGINE_SPACES, MNI
from adflow.interfaces.ants import FitHead
from adflow.interfaces.prepare import Conform, ExtractBrain, FindPose
from adflow.interfaces.products import LinearViews, NativeMaps, Normalize, QualityControl, Regions
from adflow.workflows.ants import init_ants_wf
from adflow.workflows.base import ENGINE_INPUTS, ENGINE_OUTPUTS, DescribedWorkflow, ports, same
from adflow.workflows.fast import init_fast_wf
from adflow.workflows.spm import init_spm_wf

_EXTRACTION = {
    "auto": "Unless a scan was already skull-stripped, the brain was extracted with deepbet {} [@fisch2024].",
    "force": "The brain was extracted with deepbet {} [@fisch2024].",
    "skip": "The scans had been skull-stripped beforehand.",
}


def init_brain_wf(
    *, engine: str = "fast", skull_strip: str = "auto", device: str = "auto", name: str = "brain"
) -> DescribedWorkflow:
    """Conform a scan, find how the head lies, and extract the brain.

    Inputs
        t1w
    Outputs
        head, remarks, pose, brain
    """
    workflow = DescribedWorkflow(
        name,
        f"""Each scan was reoriented to RAS, and axes sampled more finely than 0.9 mm were resampled to 1 mm.
        {_EXTRACTION[skull_strip].format(version("deepbet"))}""",
    )
    inputnode, outputnode = ports(("t1w",), (*ENGINE_INPUTS, "remarks"))
    conform = Node(Conform(), "conform")
    pose = Node(FindPose(skull_strip=skull_strip, device=device), "find_pose")
    extract = Node(ExtractBrain(device=device), "brain_mask")
    workflow.connect([(conform, pose, same("head"))])
    if engine != "fast":
        rough, pose = pose, Node(FitHead(), "rigid_head")
        workflow.connect([(conform, pose, same("head")), (rough, pose, same("pose"))])
    workflow.connect(
        [
            (inputnode, conform, same("t1w")),
            (conform, extract, same("head")),
            (pose, extract, same("pose")),
            (conform, outputnode, same("head", "remarks")),
            (pose, outputnode, same("pose")),
            (extract, outputnode, same("brain")),
        ]
    )
    return workflow


def init_apply_wf(*, space: str = MNI, device: str = "auto", name: str = "apply") -> DescribedWorkflow:
    """Make every derivative from an engine's estimates.

    Inputs
        head, pose, remarks, and an engine's outputs
    Outputs
        files: finished files, named by their endings
    """
    workflow = DescribedWorkflow(
        name,
        f"""Tissue maps were resampled to a 1 mm grid of 157×189×156 voxels in {space} space, with and
        without modulation by the Jacobian determinant. Thirty coronal slices through the medial temporal
        lobe (y = −38 to −9 mm) were cut from the rigidly aligned brain and each scaled from 0 to 1, after
        Bae et al. [@bae2020]. Regional volumes came from the CerebrA atlas [@manera2020], warped to each
        scan and refined with its tissue maps. Intracranial volume was estimated from an affine fit of the
        template's skull. Each scan received an automatic quality verdict.""",
    )
    inputnode, outputnode = ports(("head", "pose", "remarks", *ENGINE_OUTPUTS), ("files",))
    steps = [
        (Node(NativeMaps(), "native_maps"), ("head", "corrected", "tissues")),
        (
            Node(Normalize(space=space, device=device), "template_maps"),
            ("corrected", "tissues", "normalization"),
        ),
        (Node(LinearViews(device=device), "mtl_slices_and_affine"), ("corrected", "rigid", "warp")),
        (Node(Regions(device=device), "regional_volumes"), ("head", "tissues", "warp")),
        (
            Node(QualityControl(device=device), "quality_control"),
            ("head", "pose", "remarks", "corrected", "tissues", "warp"),
        ),
    ]
    gather = Node(Merge(len(steps), ravel_inputs=True), "gather", run_without_submitting=True)
    workflow.connect(
        [(inputnode, step, same(*fields)) for step, fields in steps]
        + [(step, gather, [("files", f"in{index}")]) for index, (step, _) in enumerate(steps, 1)]
        + [(gather, outputnode, [("out", "files")])]
    )
    return workflow


def init_anatomical_wf(
    *,
    engine: str = "fast",
    skull_strip: str = "auto",
    device: str = "auto",
    threads: int = 1,
    spm_command: str | None = None,
    name: str = "anatomical",
) -> DescribedWorkflow:
    """Process one scan, writing nothing outside the work folder.

    Inputs
        t1w: a raw T1-weighted NIfTI file
    Outputs
        files: every derivative, named by its ending (``label-GM_probseg.nii.gz``...)
        corrected, tissues, rigid, warp, normalization: see ``base.ENGINE_OUTPUTS``
    """
    workflow = DescribedWorkflow(
        name,
        f"""T1-weighted scans were processed with adflow {__version__} and its *{engine}* engine. It is
        built on Nipype {version("nipype")} [@gorgolewski2011] and writes BIDS derivatives
        [@gorgolewski2016].""",
    )
    inputnode, outputnode = ports(("t1w",), ("files", *ENGINE_OUTPUTS))
    brain = init_brain_wf(engine=engine, skull_strip=skull_strip, device=device)
    estimate = {
        "fast": lambda: init_fast_wf(device=device),
        "ants": lambda: init_ants_wf(threads=threads),
        "spm": lambda: init_spm_wf(spm_command=spm_command, device=device),
    }[engine]()
    apply = init_apply_wf(space=ENGINE_SPACES[engine], device=device)
    between = {"source": "outputnode", "target": "inputnode"}
    workflow.connect(
        [
            (inputnode, brain, same("t1w", target="inputnode")),
            (brain, estimate, same(*ENGINE_INPUTS, **between)),
            (brain, apply, same("head", "pose", "remarks", **between)),
            (estimate, apply, same(*ENGINE_OUTPUTS, **between)),
            (estimate, outputnode, same(*ENGINE_OUTPUTS, source="outputnode")),
            (apply, outputnode, same("files", source="outputnode")),
        ]
    )
    return workflow
