"""The fast engine's graph."""

from importlib.metadata import version

from nipype import Node

from adflow.interfaces.fast import Align, FitWarp, Segment
from adflow.workflows.base import ENGINE_INPUTS, ENGINE_OUTPUTS, DescribedWorkflow, ports, same


def init_fast_registration_wf(*, device: str = "auto", name: str = "fast_registration") -> DescribedWorkflow:
    """Register a brain to MNI152NLin2009cAsym.

    Inputs
        pose, brain
    Outputs
        levelled (the brain after a first bias correction), rigid, warp
    """
    workflow = DescribedWorkflow(
        name,
        f"""The brain was registered to the MNI152NLin2009cAsym template [@fonov2011] in PyTorch
        {version("torch")} [@paszke2019]: a 12-parameter affine by Gauss-Newton optimisation, whose
        rotation and translation served as the rigid fit, then a greedy diffeomorphic warp that maximised
        local cross-correlation [@avants2008].""",
    )
    inputnode, outputnode = ports(("pose", "brain"), ("levelled", "rigid", "warp"))
    align = Node(Align(), "rigid_and_affine")
    warp = Node(FitWarp(device=device), "diffeomorphic_warp")
    workflow.connect(
        [
            (inputnode, align, same("brain", "pose")),
            (align, warp, [("levelled", "brain"), ("affine", "affine")]),
            (align, outputnode, same("levelled", "rigid")),
            (warp, outputnode, same("warp")),
        ]
    )
    return workflow


def init_fast_segmentation_wf(*, device: str = "auto", name: str = "fast_segmentation") -> DescribedWorkflow:
    """Correct the bias field and estimate tissue fractions.

    Inputs
        brain (with white matter near 1), warp
    Outputs
        corrected, tissues
    """
    workflow = DescribedWorkflow(
        name,
        """A polynomial bias field was estimated by expectation-maximisation [@vanleemput1999]. Fractions of
        grey matter, white matter and cerebrospinal fluid were estimated with a partial-volume model
        [@tohka2004] from locally estimated tissue intensities, regularised by neighbouring voxels and by
        the template's warped tissue priors.""",
    )
    inputnode, outputnode = ports(("brain", "warp"), ("corrected", "tissues"))
    segment = Node(Segment(device=device), "bias_and_tissues")
    workflow.connect(
        [(inputnode, segment, same("brain", "warp")), (segment, outputnode, same("corrected", "tissues"))]
    )
    return workflow


def init_fast_wf(*, device: str = "auto", name: str = "fast_engine") -> DescribedWorkflow:
    """The fast engine, with the inputs and outputs of every engine (see ``base.ENGINE_OUTPUTS``)."""
    workflow = DescribedWorkflow(name)
    inputnode, outputnode = ports(ENGINE_INPUTS, ENGINE_OUTPUTS)
    register = init_fast_registration_wf(device=device, name="registration")
    segment = init_fast_segmentation_wf(device=device, name="segmentation")
    workflow.connect(
        [
            (inputnode, register, same("pose", "brain", target="inputnode")),
            (
                register,
                segment,
                [("outputnode.levelled", "inputnode.brain"), ("outputnode.warp", "inputnode.warp")],
            ),
            (register, outputnode, same("rigid", "warp", source="outputnode")),
            (register, outputnode, [("outputnode.warp", "normalization")]),
            (segment, outputnode, same("corrected", "tissues", source="outputnode")),
        ]
    )
    return workflow
