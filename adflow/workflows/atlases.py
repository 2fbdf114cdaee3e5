"""The graph that carries users' atlases to a finished scan."""

from typing import Any

from adflow.anatomy.atlas import read_atlas
from adflow.bids.names import MNI
from adflow.engines.atlas_labels import atlas_labels
from adflow.engines.registry import ENGINES
from adflow.interfaces.step import node
from adflow.workflows.base import DescribedWorkflow, ports, same
from adflow.workflows.settings import Job, Settings


def init_atlases_wf(*, settings: Settings, job: Job, name: str = "atlases") -> DescribedWorkflow:
    """Label a scan with each of ``settings.atlases``, from its published derivatives.

    Inputs
        qc: the published QC table
    Outputs
        files: each atlas's labels and volumes, and the table that lists them
    """
    space = ENGINES[settings.engine].space
    listed = ", ".join(f"*{read_atlas(file).name}*" for file in settings.atlases)
    how = "the scan's stored transform" if space == MNI else f"a registration to {MNI} by the fast engine"
    workflow = DescribedWorkflow(
        name,
        f"""## Further atlases
        Further atlases ({listed}) were carried to each scan through {how}, with nearest-neighbour
        interpolation, and their volumes were measured inside the brain mask.""",
    )
    inputnode, outputnode = ports(("qc",), ("files",))
    inputs: dict[str, Any] = {
        "out_dir": settings.out_dir,
        "scan": job.unit,
        "space": space,
        "atlases": settings.atlases,
    }
    label = node(atlas_labels, "files", device=settings.device, **inputs)
    workflow.connect([(inputnode, label, same("qc")), (label, outputnode, same("files"))])
    return workflow
