"""The graph that compares a scan's volumes with norms."""

from pathlib import Path

from adflow.bids.methods import ACKNOWLEDGEMENTS, listed, with_citations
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
        "age (a natural cubic spline)": True,
        "sex": len(reference.sexes) > 1,
        "log intracranial volume": reference.icv_ml,
        "site": len(reference.sites) > 1,
    }
    left_out = " Each of the controls was compared with the others." if reference.digests else ""
    return f"""## Percentiles for age
        Volumes were compared with the norms *{norms.name}*, in which healthy people's log volumes are
        regressed on {listed(term for term, used in terms.items() if used)}, with a spread that changes
        with age. Percentiles and z-scores came from Student's t distribution for a new person.{left_out}
        The norms were fitted on {norms.description}

        ## {ACKNOWLEDGEMENTS}
        {with_citations(norms.credit)}"""
