"""The graph that applies models to a scan's images."""

from collections.abc import Sequence
from pathlib import Path

from nipype import Merge, Node

from adflow.bids.products import port_of
from adflow.interfaces.classify import classify, gather_predictions
from adflow.interfaces.step import node
from adflow.models.folder import BUNDLED, bids_label, check_models, resolve_model
from adflow.models.methods import model_caption, model_paragraph
from adflow.models.source import input_suffixes
from adflow.workflows.base import DescribedWorkflow, ports, same

_OF_THE_SCAN = ("qc", "verdict", "age", "sex")
_OUTPUTS = ("table", "probabilities", "predictions")


def init_classification_wf(
    *,
    models: Sequence[str | Path] = (BUNDLED,),
    engine: str = "fast",
    saliency: bool = True,
    device: str = "auto",
    network_code: Path | None = None,
    name: str = "classification",
) -> DescribedWorkflow:
    """Apply models, given by name or folder, to one scan. ``engine`` is the one that made its images.

    Inputs
        affine_t1w, mtl_slices, modulated_gm...: those of ``init_anatomical_wf``'s images that a model reads
        qc: its QC table. A scan that failed gets no prediction
        verdict, age, sex: optional. The verdict overrules that of the table, and the sex is ``F`` or ``M``
    Outputs
        table: the predictions table, with a row for each model
        probabilities: the first model's, by class
        predictions: for each model its ``row``, facts ``about`` it, and its ``saliency`` maps
    """
    folders = [resolve_model(model) for model in models]
    infos = check_models(folders, engine, network_code)
    workflow = DescribedWorkflow(name, " ".join(model_paragraph(info, saliency) for info in infos))
    channels = [[port_of(suffix) for suffix in input_suffixes(info.recipe.input, engine)] for info in infos]
    images = dict.fromkeys(port for read in channels for port in read)
    inputnode, outputnode = ports((*images, *_OF_THE_SCAN), _OUTPUTS)
    merge = Node(Merge(len(infos)), "merge", run_without_submitting=True)
    gather = node(gather_predictions, *_OUTPUTS)
    gather.run_without_submitting = True
    workflow.connect([(merge, gather, [("out", "predictions")]), (gather, outputnode, same(*_OUTPUTS))])
    for place, (folder, info, read) in enumerate(zip(folders, infos, channels, strict=True), 1):
        label = bids_label(info.name)
        stack = Node(Merge(len(read)), f"channels_{label}", run_without_submitting=True)
        model = node(
            classify,
            "prediction",
            name=f"classify_{label}",
            always_runs=True,  # Nipype's cache would not notice that the model's folder has changed.
            caption=model_caption(info),
            model_dir=folder,
            engine=engine,
            network_code=network_code,
            saliency=saliency,
            device=device,
        )
        workflow.connect(
            [
                (inputnode, stack, [(port, f"in{channel}") for channel, port in enumerate(read, 1)]),
                (stack, model, [("out", "images")]),
                (inputnode, model, same(*_OF_THE_SCAN)),
                (model, merge, [("prediction", f"in{place}")]),
            ]
        )
    return workflow
