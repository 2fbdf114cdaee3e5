"""The graph that compares a scan's volumes with norms."""

from pathlib import Path

from adflow.bids.methods import with_citations
from adflow.interfaces.step import node
from adflow.stats.norms.file import BUNDLED, Norms, read_norms, resolve_norms
from adflow.stats.norms.outputs import compare_with_norms
from adflow.workflows.base import DescribedWorkflow, ports, same
from adflow.workflows.stages import IMAGES_REVISION

_INPUTS = ("qc", "volumes", "verdict", "age", "sex", "site")


def init_norms_wf(
    *, norms: str | Path = BUNDLED, engine: str = "fast", revision: int = IMAGES_REVISION, name: str = "norms"
) -> DescribedWorkflow:
    """Compare a scan's volumes with norms. ``engine`` and ``revision`` are those that measured them.

    Inputs
        qc, volumes: ``init_anatomical_wf``'s tables
        verdict, age, sex, site: optional. The verdict overrules that of the table
    Outputs
        files: the table of z-scores and percentiles, and the centiles that the report draws
    """
    file = resolve_norms(norms)
    workflow = DescribedWorkflow(name, _paragraph(read_norms(file)))
    inputnode, outputnode = ports(_INPUTS, ("files",))
    compare = node(compare_with_norms, "files", norms_file=file, engine=engine, revision=revision)
    workflow.connect([(inputnode, compare, same(*_INPUTS)), (compare, outputnode, same("files"))])
    return workflow


def _paragraph(norms: Norms) -> str:
    reference = norms.reference
    terms = {
        "a natural cubic spline of age in whole years": True,
        "sex": len(reference.sexes) > 1,
        "log intracranial volume": reference.icv_ml,
        "site": len(reference.sites) > 1,
    }
    return f"""Where the norms *{norms.name}* apply, log volumes were compared with a linear model of healthy
        people (terms: {", ".join(term for term, used in terms.items() if used)}), whose spread changes with
        age. Percentiles and z-scores come from Student's t distribution for a new person. The norms were
        fitted on {norms.description} {with_citations(norms.credit)}"""
