"""The ants engine's graph."""

from importlib.metadata import version

from adflow.engines.ants import correct_bias, fit_brain, fit_warp, segment
from adflow.interfaces.step import node
from adflow.workflows.base import ENGINE_INPUTS, ENGINE_OUTPUTS, DescribedWorkflow, ports, same


def describe_rigid_fit() -> str:
    """The sentence on Bae's fit of the brain, which the spm engine also runs."""
    return f"""Following Bae et al. [@bae2020], the brain was fitted rigidly to the MNI152NLin2009cAsym
        template [@fonov2009; @fonov2011] by Mattes mutual information, with ANTs [@tustison2021] as in
        antspyx {version("antspyx")}."""


def init_ants_wf(*, threads: int = 1, name: str = "ants_engine") -> DescribedWorkflow:
    """The ants engine, with the inputs and outputs of every engine (see ``base.ENGINE_OUTPUTS``).

    The rigid fit of the head comes before the brain mask, so it is a node of ``init_brain_wf``.
    """
    workflow = DescribedWorkflow(
        name,
        f"""## Preprocessing
        The bias field was corrected with N4 [@tustison2010]. {describe_rigid_fit()} An affine fit and
        symmetric normalisation (SyN) [@avants2008] followed, with the same metric.

        ## Tissue segmentation
        Grey matter (GM), white matter (WM) and cerebrospinal fluid (CSF) were segmented with Atropos
        [@avants2011], using the template's warped tissue maps as priors (weight 0.25) and a Markov random
        field (weight 0.1).""",
    )
    inputnode, outputnode = ports(ENGINE_INPUTS, ENGINE_OUTPUTS)
    n4 = node(correct_bias, "corrected", name="n4", num_threads=threads)
    rigid = node(fit_brain, "rigid", name="rigid_brain")
    syn = node(fit_warp, "warp", name="affine_and_syn", num_threads=threads)
    atropos = node(segment, "tissues", name="atropos", num_threads=threads)
    workflow.connect(
        [
            (inputnode, n4, same("brain")),
            (inputnode, rigid, same("pose")),
            *((n4, step, [("corrected", "brain")]) for step in (rigid, syn, atropos)),
            (rigid, syn, same("rigid")),
            (syn, atropos, same("warp")),
            (n4, outputnode, same("corrected")),
            (rigid, outputnode, same("rigid")),
            (syn, outputnode, [("warp", "warp"), ("warp", "normalization")]),
            (atropos, outputnode, same("tissues")),
        ]
    )
    return workflow
