"""One scan of a BIDS dataset, from the raw file to published derivatives and predictions."""

from typing import Any

from nipype import Merge, Node

from adflow.bids.names import QC
from adflow.bids.raw import scan_of
from adflow.interfaces.outputs import Classify, Publish, WritePredictions
from adflow.models.folder import ModelInfo, bids_label, read_model
from adflow.workflows.anatomical import init_anatomical_wf
from adflow.workflows.base import DescribedWorkflow, ports, same
from adflow.workflows.settings import Job, Settings


def init_classification_wf(
    *, settings: Settings, job: Job, name: str = "classification"
) -> DescribedWorkflow:
    """Apply each of ``settings.models`` to a scan's published derivatives.

    Inputs
        qc: the published QC table
    Outputs
        table: the predictions table
    """
    infos = [read_model(folder) for folder in settings.models]
    workflow = DescribedWorkflow(
        name,
        f"""Scans that did not fail quality control were classified by
        {" and by ".join(map(_describe, infos))}.
        The predictions are for research and are not a diagnosis.""",
    )
    inputnode, outputnode = ports(("qc",), ("table",))
    gather = Node(Merge(len(infos)), "gather", run_without_submitting=True)
    write = Node(
        WritePredictions(fingerprint=job.prediction_fingerprint, **_place(settings, job)), "predictions"
    )
    workflow.connect([(gather, write, [("out", "predictions")]), (write, outputnode, same("table"))])
    for index, (folder, info) in enumerate(zip(settings.models, infos, strict=True), 1):
        interface = Classify(
            model=folder, device=settings.device, saliency=settings.saliency, **_place(settings, job)
        )
        classify = Node(interface, f"classify_{bids_label(info.name)}")
        workflow.connect(
            [(inputnode, classify, same("qc")), (classify, gather, [("prediction", f"in{index}")])]
        )
    return workflow


def init_scan_wf(
    *, settings: Settings, job: Job, threads: int = 1, name: str = "adflow"
) -> DescribedWorkflow:
    """The whole job for one scan, ready to run."""
    workflow = DescribedWorkflow(name)
    classification = init_classification_wf(settings=settings, job=job) if settings.models else None
    if job.process:
        anatomical = init_anatomical_wf(
            engine=settings.engine,
            skull_strip=settings.skull_strip,
            device=settings.device,
            threads=threads,
            spm_command=settings.spm_command,
        )
        anatomical.inputs.inputnode.t1w = str(settings.bids_dir / job.source)
        interface = Publish(
            engine=settings.engine, fingerprint=job.image_fingerprint, **_place(settings, job)
        )
        publish = Node(interface, "bids_derivatives")
        workflow.connect(anatomical, "outputnode.files", publish, "files")
        if classification:
            workflow.connect(publish, "qc", classification, "inputnode.qc")
    elif classification:
        classification.inputs.inputnode.qc = str(scan_of(job.source).path(settings.out_dir, QC))
        workflow.add_nodes([classification])
    return workflow


def _place(settings: Settings, job: Job) -> dict[str, Any]:
    return {"bids_dir": settings.bids_dir, "out_dir": settings.out_dir, "source": job.source.as_posix()}


def _describe(info: ModelInfo) -> str:
    networks = ", ".join(info.recipe.network.architectures)
    return (
        f"the model *{info.name}* ({networks}; classes {', '.join(info.classes)}; trained on {info.dataset})"
    )
