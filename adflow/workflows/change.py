"""The graph that measures change between one person's scans."""

from typing import Any

from nipype import IdentityInterface, Merge, Node

from adflow.anatomy.change.outputs import change_maps, change_table, flag_scans, register_scans
from adflow.bids.raw import scan_of
from adflow.engines.registry import ENGINES
from adflow.interfaces.step import node
from adflow.study.flags import read_flags
from adflow.study.ratings import read_result
from adflow.study.times import read_times
from adflow.workflows.base import DescribedWorkflow, same
from adflow.workflows.settings import PersonJob, Settings

_METHODS = """
## Change over time
To measure change within a person, their raw scans were registered to their own mean, so that each was
interpolated once and none was the reference (after [@ashburner2013]). An affine fit to the brain was followed
by a smooth nonlinear one by Gauss-Newton steps, which also removed differences in bias field, contrast and
blur. Each scan's scale was taken from an affine fit to the skull; where a scan had no skull, scale was not
corrected. Change in a region's volume is the integral of the Jacobian determinant over it. For the
hippocampus, the shift of its boundary that remained after registration was added, weighted by its evidence
against noise. A rate is the slope of log volume against time.
"""


def init_change_wf(*, settings: Settings, job: PersonJob, name: str = "change") -> DescribedWorkflow:
    """Compare a person's scans. It reads the raw scans and published derivatives, and no work file.

    Outputs
        files: the change table, and the maps that the order and the times of the visits allow
    """
    workflow, sources = DescribedWorkflow(name, _METHODS), job.sources
    times = read_times(settings.bids_dir, settings.labels, [scan_of(source) for source in sources])
    space = ENGINES[settings.engine].space
    place: dict[str, Any] = {"bids_dir": settings.bids_dir, "out_dir": settings.out_dir, "sources": sources}
    register = node(register_scans, "change", space=space, **place)
    results = [read_result(settings.out_dir, scan_of(source)) for source in sources]
    scanners = [flag.value for flag in read_flags(settings.bids_dir, settings.labels, results)]
    flags = node(flag_scans, "flags", bids_dir=settings.bids_dir, sources=sources, scanners=scanners)
    table = node(change_table, "files", times=times, **place)
    maps = node(change_maps, "files", sources=sources, times=times, space=space)
    gather = Node(Merge(2), "gather", run_without_submitting=True)
    outputnode = Node(IdentityInterface(["files"]), "outputnode")
    workflow.connect(
        [
            (register, flags, same("change")),
            (flags, table, same("flags")),
            (flags, maps, same("flags")),
            (register, table, same("change")),
            (register, maps, same("change")),
            (table, gather, [("files", "in1")]),
            (maps, gather, [("files", "in2")]),
            (gather, outputnode, [("out", "files")]),
        ]
    )
    return workflow
