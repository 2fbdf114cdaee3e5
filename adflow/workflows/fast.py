"""The fast engine's graph."""

import numpy as np

from adflow.anatomy.pose import Pose
from adflow.captions import Caption
from adflow.engines.fast.affine import align
from adflow.engines.fast.tissues import segment
from adflow.engines.fast.warp import fit_warp
from adflow.imaging.image import Image
from adflow.imaging.linear import nearest_rigid
from adflow.interfaces.step import node
from adflow.workflows.base import ENGINE_INPUTS, ENGINE_OUTPUTS, DescribedWorkflow, ports, same


@Caption("Affine registration", "12 parameters, Gauss-Newton", "affine and rigid transforms")
def rigid_and_affine(brain: Image, pose: Pose) -> tuple[Image, np.ndarray, np.ndarray]:
    corrected, affine = align(brain, pose.matrix)
    return corrected, affine, nearest_rigid(affine)


def init_fast_registration_wf(*, device: str = "auto", name: str = "fast_registration") -> DescribedWorkflow:
    """Register a brain to MNI152NLin2009cAsym.

    Inputs
        pose, brain
    Outputs
        corrected (the brain after a first bias correction), rigid, warp
    """
    workflow = DescribedWorkflow(
        name,
        """## Preprocessing
        The brain was registered to the MNI152NLin2009cAsym template [@fonov2009; @fonov2011] by a
        12-parameter affine transform, followed by a diffeomorphic warp that maximised local
        cross-correlation [@avants2008].""",
    )
    inputnode, outputnode = ports(("pose", "brain"), ("corrected", "rigid", "warp"))
    linear = node(rigid_and_affine, "corrected", "affine", "rigid")
    warp = node(fit_warp, "warp", name="diffeomorphic_warp", device=device)
    workflow.connect(
        [
            (inputnode, linear, same("brain", "pose")),
            (linear, warp, [("corrected", "brain"), ("affine", "affine")]),
            (linear, outputnode, same("corrected", "rigid")),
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
        """## Tissue segmentation
        The bias field was modelled as a polynomial and estimated by expectation-maximisation
        [@vanleemput1999]. Each voxel's fractions of grey matter (GM), white matter (WM) and cerebrospinal
        fluid (CSF) were estimated with a partial-volume model [@tohka2004], which used local tissue
        intensities, the neighbouring voxels and the template's tissue priors.""",
    )
    inputnode, outputnode = ports(("brain", "warp"), ("corrected", "tissues"))
    tissues = node(segment, "corrected", "tissues", name="bias_and_tissues", device=device)
    workflow.connect(
        [(inputnode, tissues, same("brain", "warp")), (tissues, outputnode, same("corrected", "tissues"))]
    )
    return workflow


def init_fast_wf(*, device: str = "auto", name: str = "fast_engine") -> DescribedWorkflow:
    """The fast engine, with the inputs and outputs of every engine (see ``base.ENGINE_OUTPUTS``)."""
    workflow = DescribedWorkflow(name)
    inputnode, outputnode = ports(ENGINE_INPUTS, ENGINE_OUTPUTS)
    register = init_fast_registration_wf(device=device, name="registration")
    tissues = init_fast_segmentation_wf(device=device, name="segmentation")
    workflow.connect(
        [
            (inputnode, register, same("pose", "brain", target="inputnode")),
            (
                register,
                tissues,
                [("outputnode.corrected", "inputnode.brain"), ("outputnode.warp", "inputnode.warp")],
            ),
            (register, outputnode, same("rigid", "warp", source="outputnode")),
            (register, outputnode, [("outputnode.warp", "normalization")]),
            (tissues, outputnode, same("corrected", "tissues", source="outputnode")),
        ]
    )
    return workflow
