"""A job's stages as one graph, from the raw files to published derivatives."""

from dataclasses import replace
from pkgutil import resolve_name

from nipype import Node

from adflow.bids.products import CLASSIFICATION, IMAGES, PRODUCTS, port_of
from adflow.bids.provenance import Provenance, read_provenance
from adflow.bids.stored.masks import EDITED_MASK, edited_mask
from adflow.engines.registry import ENGINES
from adflow.errors import ScanError
from adflow.interfaces.outputs import Destination, publish_classification, publish_files, read_labels
from adflow.interfaces.step import node
from adflow.models.folder import read_model
from adflow.models.source import input_suffixes
from adflow.stats.norms.file import read_norms
from adflow.workflows.anatomical import PORTS, init_anatomical_wf
from adflow.workflows.base import DescribedWorkflow
from adflow.workflows.classification import init_classification_wf
from adflow.workflows.norms import init_norms_wf
from adflow.workflows.settings import Job, PersonJob, Settings
from adflow.workflows.stages import IMAGES_REVISION, STAGES, Stage, scan_stages

_LABELS = ("verdict", "age", "sex", "site")
_EDITED = "The brain mask was edited by hand."


def init_scan_wf(
    *, settings: Settings, job: Job | PersonJob, threads: int = 1, name: str = "adflow"
) -> DescribedWorkflow:
    """The whole job for one scan, or for one person, ready to run."""
    due = scan_stages(settings, job) if isinstance(job, Job) and job.due is None else job.due or {}
    settings, job = replace(settings, omp_nthreads=threads), replace(job, due=due)
    workflow = DescribedWorkflow(name)
    outputs: dict[str, tuple[Node | DescribedWorkflow, str]] = {}  # by the name of the input that each feeds
    for stage in (stage for stage in STAGES if stage.name in due):
        part = resolve_name(stage.workflow)(settings=settings, job=job)
        publish = _publish(workflow, part, settings, job, stage, due[stage.name])
        if stage.name == IMAGES:
            outputs |= {port: (part, f"outputnode.{port}") for port in PORTS} | {"qc": (publish, "table")}
            continue
        for step in map(part.get_node, part.list_node_names()):
            step.overwrite = True  # It may read the output folder, whose changes Nipype's cache cannot see.
        if isinstance(job, Job) and part.get_node("inputnode"):
            _feed(workflow, part, outputs, settings, job)
    return workflow


def _feed(
    workflow: DescribedWorkflow,
    part: DescribedWorkflow,
    outputs: dict[str, tuple[Node | DescribedWorkflow, str]],
    settings: Settings,
    job: Job,
) -> None:
    """Give a later stage its inputs: from the steps before it, or else from the output folder."""
    inputnode, published = part.get_node("inputnode"), _published(settings, job)
    for port in inputnode.inputs.copyable_trait_names():
        if port in _LABELS and port not in outputs:
            labels = _labels_node(settings, job)
            if "qc" in outputs:
                workflow.connect(*outputs["qc"], labels, "qc")
            else:
                labels.inputs.qc = published["qc"]
            outputs |= {name: (labels, name) for name in _LABELS}
        if port in outputs:
            workflow.connect(*outputs[port], part, f"inputnode.{port}")
        else:
            setattr(inputnode.inputs, port, published[port])


def _published(settings: Settings, job: Job) -> dict[str, str]:
    """The scan's files in the output folder, by their ports."""
    suffixes = [product.in_space(ENGINES[settings.engine].space) for product in PRODUCTS if product.port]
    for model in settings.models:
        suffixes += input_suffixes(read_model(model).recipe.input, settings.engine)
    return {port_of(suffix): str(job.unit.path(settings.out_dir, suffix)) for suffix in suffixes}


def _labels_node(settings: Settings, job: Job) -> Node:
    return node(
        read_labels,
        *_LABELS,
        always_runs=True,
        bids_dir=settings.bids_dir,
        out_dir=settings.out_dir,
        scan=job.unit,
        labels=settings.labels,
        site_column=settings.norms and read_norms(settings.norms).reference.site_column,
    )


def _publish(
    workflow: DescribedWorkflow,
    part: DescribedWorkflow,
    settings: Settings,
    job: Job | PersonJob,
    stage: Stage,
    provenance: Provenance,
) -> Node:
    """Add the node that publishes a stage's results."""
    to = Destination(
        bids_dir=settings.bids_dir,
        out_dir=settings.out_dir,
        private=settings.private,
        engine=settings.engine,
        unit=job.unit,
        sources=job.sources,
        stage=stage.name,
        provenance=replace(provenance, methods=list(part.paragraphs())),
        folders=stage.folders(settings),
    )
    name = "bids_derivatives" if stage.name == IMAGES else f"{stage.name}_derivatives"
    if stage.name == CLASSIFICATION:
        publish = node(
            publish_classification, "table", name=name, always_runs=True, models=settings.models, to=to
        )
        workflow.connect(part, "outputnode.predictions", publish, "predictions")
    else:
        publish = node(publish_files, "table", name=name, always_runs=True, to=to)
        workflow.connect(part, "outputnode.files", publish, "files")
    return publish


def images_for(*, settings: Settings, job: Job) -> DescribedWorkflow:
    mask, options = None, (job.due or {})[IMAGES].settings
    if EDITED_MASK in options:
        mask = edited_mask(settings.masks_dir, settings.bids_dir, job.source, settings.out_dir)
    if mask and not mask.file:
        raise ScanError("it was last processed with an edited mask; name that mask's folder with --masks")
    workflow = init_anatomical_wf(
        engine=settings.engine,
        skull_strip=options.get("skull_strip") or settings.skull_strip or "auto",
        device=settings.device,
        threads=settings.omp_nthreads or 1,
        spm_command=settings.spm_command,
        release=settings.release,
        mask_method=_EDITED if mask else "",
    )
    workflow.inputs.inputnode.t1w = str(settings.bids_dir / job.source)
    if mask:
        workflow.inputs.inputnode.mask = str(mask.file)
    return workflow


def norms_for(*, settings: Settings, job: Job) -> DescribedWorkflow:
    assert settings.norms
    images = (job.due or {}).get(IMAGES) or read_provenance(settings.out_dir, job.unit)
    revision = images.revision if images else IMAGES_REVISION
    return init_norms_wf(norms=settings.norms, engine=settings.engine, revision=revision)


def classification_for(*, settings: Settings, job: Job) -> DescribedWorkflow:
    return init_classification_wf(
        models=settings.models,
        engine=settings.engine,
        saliency=settings.saliency,
        device=settings.device,
        network_code=settings.network_code,
    )
