"""A job's stages as one graph, from the raw files to published derivatives."""

from dataclasses import replace
from pkgutil import resolve_name

from nipype import Node

from adflow.bids.masks import EDITED_MASK, edited_mask
from adflow.bids.names import QC
from adflow.bids.products import IMAGES
from adflow.bids.provenance import Provenance
from adflow.errors import ScanError
from adflow.interfaces.outputs import bids_derivatives
from adflow.interfaces.step import node
from adflow.workflows.anatomical import init_anatomical_wf
from adflow.workflows.base import DescribedWorkflow
from adflow.workflows.settings import Job, PersonJob, Settings
from adflow.workflows.stages import STAGES, scan_stages


def init_scan_wf(
    *, settings: Settings, job: Job | PersonJob, threads: int = 1, name: str = "adflow"
) -> DescribedWorkflow:
    """The whole job for one scan, or for one person, ready to run."""
    due = scan_stages(settings, job) if isinstance(job, Job) and job.due is None else job.due or {}
    workflow, images = DescribedWorkflow(name), None
    settings, job = replace(settings, omp_nthreads=threads), replace(job, due=due)
    for stage in (stage for stage in STAGES if stage.name in due):
        part = resolve_name(stage.workflow)(settings=settings, job=job)
        workflow.add_nodes([part])
        if stage.name != IMAGES:  # It reads the output folder, whose changes Nipype's cache cannot see.
            for step in map(part.get_node, part.list_node_names()):
                step.overwrite = True
        if (inputnode := part.get_node("inputnode")) and hasattr(inputnode.inputs, "qc"):
            if images:
                workflow.connect(images, "table", part, "inputnode.qc")
            else:
                inputnode.inputs.qc = str(job.unit.path(settings.out_dir, QC))
        if not stage.publishes_itself:
            made = replace(due[stage.name], methods=list(part.paragraphs()))
            publish = _publishing(settings, job, stage.name, made)
            workflow.connect(part, "outputnode.files", publish, "files")
            images = publish if stage.name == IMAGES else images
    return workflow


def init_images_wf(*, settings: Settings, job: Job) -> DescribedWorkflow:
    """``init_anatomical_wf`` for a job's scan."""
    mask = None
    if EDITED_MASK in (job.due or {})[IMAGES].settings:
        mask = edited_mask(settings.masks_dir, settings.bids_dir, job.source, settings.out_dir)
    if mask and not mask.file:
        raise ScanError("it was last processed with an edited mask; name that mask's folder with --masks")
    workflow = init_anatomical_wf(
        engine=settings.engine,
        skull_strip=settings.skull_strip,
        device=settings.device,
        threads=settings.omp_nthreads or 1,
        spm_command=settings.spm_command,
        release=settings.release,
        mask=mask.file if mask else None,
    )
    workflow.inputs.inputnode.t1w = str(settings.bids_dir / job.source)
    return workflow


def _publishing(settings: Settings, job: Job | PersonJob, stage: str, made: Provenance) -> Node:
    return node(
        bids_derivatives,
        "table",
        name="bids_derivatives" if stage == IMAGES else f"{stage}_derivatives",
        publishes=True,
        bids_dir=settings.bids_dir,
        out_dir=settings.out_dir,
        engine=settings.engine,
        unit=job.unit,
        sources=job.sources,
        stage=stage,
        made=made,
    )
