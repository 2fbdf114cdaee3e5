"""The spm engine's graph."""

from adflow.engines.ants import fit_brain
from adflow.engines.spm_program import resolve_command
from adflow.interfaces.spm import unified_segmentation
from adflow.interfaces.step import node
from adflow.workflows.ants import describe_rigid_fit
from adflow.workflows.base import ENGINE_INPUTS, ENGINE_OUTPUTS, DescribedWorkflow, ports, same
from adflow.workflows.fast import init_fast_registration_wf


def init_spm_wf(
    *,
    spm_command: str | None = None,
    release: str | None = None,
    device: str = "auto",
    name: str = "spm_engine",
) -> DescribedWorkflow:
    """The spm engine, with the inputs and outputs of every engine (see ``base.ENGINE_OUTPUTS``).

    Building it does not start SPM: ``engines.spm_program.require_spm`` checks a command beforehand,
    and gives the ``release`` for the methods text.
    The rigid fit of the head comes before the brain mask, so it is a node of ``init_brain_wf``.
    """
    workflow = DescribedWorkflow(
        name,
        f"""## Preprocessing
        {describe_rigid_fit()} A second registration served the regional measures, the affinely aligned
        image and quality control.

        ## Tissue segmentation
        The bias field, the probabilities of grey matter (GM) and white matter (WM), and the deformation to
        the IXI549Space template came from the unified segmentation [@ashburner2005] of {release or "SPM"} at
        its default settings. The rest of the brain mask was counted as cerebrospinal fluid (CSF).""",
    )
    inputnode, outputnode = ports(ENGINE_INPUTS, ENGINE_OUTPUTS)
    segment = node(
        unified_segmentation,
        "corrected",
        "tissues",
        "normalization",
        spm_command=resolve_command(spm_command),
    )
    rigid = node(fit_brain, "rigid", name="rigid_brain")
    register = init_fast_registration_wf(device=device, name="registration")
    workflow.connect(
        [
            (inputnode, segment, same(*ENGINE_INPUTS)),
            (inputnode, rigid, same("pose")),
            (inputnode, register, same("pose", "brain", target="inputnode")),
            (segment, rigid, [("corrected", "brain")]),
            (segment, outputnode, same("corrected", "tissues", "normalization")),
            (rigid, outputnode, same("rigid")),
            (register, outputnode, same("warp", source="outputnode")),
        ]
    )
    return workflow
