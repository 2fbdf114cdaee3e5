"""A trained model in the prose of a paper's methods section. Importing this does not import torch."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal

from adflow.bids import names
from adflow.bids.methods import ACKNOWLEDGEMENTS, listed, with_citations
from adflow.captions import Caption
from adflow.models.architectures import IMAGENET_SHA256
from adflow.models.folder import ErrorScore, ModelInfo, Score
from adflow.models.recipe import OWN_NETWORK, AugmentationSpec, InputSpec, Recipe, SplitSpec, TrainingSpec

_NETWORKS = {
    "alexnet3d": "a 3D AlexNet [@parmar2026]",
    "googlenet3d": "a 3D GoogLeNet [@parmar2026]",
    "vgg16_3d": "a 3D VGG16 [@parmar2026]",
    "inception_v4": "a 2D Inception-v4 [@szegedy2017; @bae2020]",
    "hippocampus_cnn": "a four-layer 2D convolutional network",
    "hippocampus_linear": "a ridge logistic regression",
    "mtl3d": "a small 3D convolutional network for the medial temporal lobes",
    "mtl_cnn": "a small 2D convolutional network",
    OWN_NETWORK: "a custom network",
}
_IMAGES = {
    names.AFFINE_T1W: "the affinely aligned brain",
    names.MTL_SLICES: "the rigidly aligned coronal slices through the medial temporal lobe",
}
_OPTIMISERS = {"nesterov": "gradient descent with Nesterov momentum", "adam": "Adam", "adamw": "AdamW"}


def model_paragraph(info: ModelInfo, saliency: bool = False) -> str:
    """The model's part of the methods text: its use, its training, and its data's acknowledgement."""
    use, credit = use_paragraph(info, saliency), with_citations(info.recipe.acknowledgement)
    parts = (f"## The model {info.name}", use, training_paragraph(info), f"## {ACKNOWLEDGEMENTS}", credit)
    return "".join(f"\n{' '.join(part.split())}\n" for part in parts)


def model_caption(info: ModelInfo) -> Caption:
    """For the figure of the workflow."""
    networks = re.sub(r"^an? |(?<= )an? | \[@.*?\]", "", _networks(info.recipe))
    if info.target:
        return Caption(f"Regression ({info.name})", networks, f"estimate of {info.target}")
    return Caption(f"Classification ({info.name})", networks, f"probabilities of {listed(info.classes)}")


def _networks(recipe: Recipe) -> str:
    named = listed(_NETWORKS.get(name, f"a network named {name}") for name in recipe.network.architectures)
    return re.sub(r"( \[@\w+\])(?=.*\1)", "", named)  # A paper is cited after the last of its networks.


def _reads_hippocampi(recipe: Recipe) -> bool:
    return any(name.startswith("hippocampus_") for name in recipe.network.architectures)


def use_paragraph(info: ModelInfo, saliency: bool = False) -> str:
    return " ".join(_use(info, saliency))


def _use(info: ModelInfo, saliency: bool) -> Iterator[str]:
    recipe = info.recipe
    task = (
        f"were given an estimate of {info.target}"
        if info.target
        else f"were classified as {listed(info.classes, 'or')}"
    )
    kind = "the mean of " if len(recipe.network.architectures) > 1 else ""
    yield f"Scans that did not fail quality control {task} by the model *{info.name}*,"
    yield f"{kind}{_networks(recipe)}."
    yield from _input(recipe.input)
    if _reads_hippocampi(recipe):
        yield "From this, the networks took the fractions of GM and CSF around each hippocampus."
    if "inception_v4" in recipe.network.architectures:
        yield "Each slice was scored alone, and the slices' scores were averaged."
    if info.age_adjustments:
        yield "Where the age was known, the mean score of healthy people of that age was subtracted."
    if info.least_age:
        yield "People more than five years younger than its youngest patient were given no class."
    if saliency:
        yield "Saliency maps were computed from smoothed gradients [@simonyan2014]."
    yield "The predictions are for research and are not a diagnosis."


def _input(spec: InputSpec) -> Iterator[str]:
    modulated = spec.modulated or all("desc-mod" in file for file in spec.files)
    tissues = [tissue for tissue in names.TISSUES if any(f"label-{tissue}_" in file for file in spec.files)]
    images = [_IMAGES.get(file, f"`{file}`") for file in spec.files if "probseg" not in file]
    if tissues:
        images.append(f"the {'modulated ' if modulated else ''}{listed(tissues)} maps in template space")
    spacing = spec.spacing if isinstance(spec.spacing, tuple) else (spec.spacing,)
    box = f"a box of {_by(spec.size)} mm, sampled at {_by(spacing)} mm"
    covariates = f", together with {listed(spec.covariates)}" if spec.covariates else ""
    filtered = " and filtered to a common sharpness" if spec.sharpness else ""
    yield f"It read {listed(images)} ({box}{filtered}){covariates}."


def training_paragraph(info: ModelInfo) -> str:
    recipe = info.recipe
    sentences = (
        *_people(info),
        *_splits(recipe.split, info.trial, "quantile" if info.target else "class"),
        *_fitting(recipe),
        *(f"It started from a model that had learned from *{name}*." for name in info.earlier_datasets[:1]),
        *_calibration(info),
        # Where there is a test set, a paper must report that, and not the validation.
        *([] if recipe.split.test else [_score(info.performance[0])]),
    )
    return " ".join(sentences)


def _score(score: Score | ErrorScore) -> str:
    measure, value, low, high = (
        ("area under the ROC curve", score.auc, score.auc_low, score.auc_high)
        if isinstance(score, Score)
        else ("mean absolute error", score.mae, score.mae_low, score.mae_high)
    )
    interval = "too few people for an interval" if low is None else f"95% CI {low:.2f} to {high:.2f}"
    return f"On {score.data}, the {measure} was {value:.2f} ({interval})."


def _people(info: ModelInfo) -> Iterator[str]:
    cohort = info.recipe.cohort
    facts = [listed(f"{count} {name}" for name, count in info.people.items())] if info.classes else []
    facts += ["aged {:.0f} to {:.0f}".format(*info.age_range)] if info.age_range else []
    scans = "all scans" if cohort.scans == "all" else "the first scan"
    details = f" ({'; '.join(facts)})" if facts else ""
    yield f"The model was developed on {scans} of each of {sum(info.people.values())} people{details}"
    yield f"in the dataset *{info.dataset}*." if info.dataset else "in an unnamed dataset."
    if info.recipe.definitions:
        yield info.recipe.definitions.strip()
    if cohort.select:
        yield f"Inclusion required {listed(map(_condition, cohort.select))}."
    if cohort.conversion:
        first, second = cohort.conversion
        yield f"Conversion was a change from {first} to {second} within {cohort.within_months} months."
    elif info.classes and cohort.label_column != "diagnosis":
        yield f"The classes were those of `{cohort.label_column}`."
    for name, labels in cohort.merge.items():
        yield f"The class {name} comprised {listed(labels)}."
    if cohort.match_years:
        yield f"The classes were matched on sex, and on age within {cohort.match_years:g} years."
    if cohort.shuffle_labels:
        yield "As a control, the labels were shuffled."


def _splits(split: SplitSpec, trial: int, strata: str) -> Iterator[str]:
    how = f"keeping each {split.group_by} whole" if split.group_by else f"stratified by {strata}"
    test = f"a test set of {split.test:.0%}, which played no part in training, and " if split.test else ""
    if split.folds > 1:
        yield f"People were divided, {how}, into {test}{split.folds} folds."
        yield "Each fold was held out in turn for validation, and the resulting networks were averaged."
    else:
        rest = f"sets for validation ({split.validation:.0%}) and training"
        yield f"People were divided, {how}, into {test}{rest}."
    if split.trials > 1:
        splits = "rotating the test set" if split.rotate_test else "each with a new random split"
        yield f"The study had {split.trials} trials, {splits}; this model is that of trial {trial}."


def _fitting(recipe: Recipe) -> Iterator[str]:
    spec, network = recipe.training, recipe.network
    epochs = f"{'up to ' if spec.stop_patience else ''}{spec.epochs} epochs"
    settings = [
        f"batch size {spec.batch_size}",
        f"learning rate {_decimal(spec.learning_rate)} {_schedule(spec)}",
    ]
    settings += [f"weight decay {_decimal(spec.weight_decay)}"] if spec.weight_decay else []
    settings += [f"dropout {network.dropout:g}"] if network.dropout else []
    settings += ["classes weighted equally"] if spec.balance_classes and recipe.cohort.classes else []
    yield f"Training in PyTorch [@paszke2019] ran for {epochs} of {_OPTIMISERS[spec.optimizer]}"
    yield f"({', '.join(settings)})."
    if network.pretrained:
        # Models up to 0.3.0 record no digest. Those of adflow's own networks began from ImageNet.
        is_unrecorded_imagenet = not (network.weights_sha256 or network.code_sha256)
        is_imagenet = network.weights_sha256 == IMAGENET_SHA256 or is_unrecorded_imagenet
        origin = "weights trained on ImageNet [@deng2009]" if is_imagenet else "pretrained weights"
        yield f"It began from {origin}."
    if spec.stop_patience:
        yield f"It stopped after {spec.stop_patience} validations without a gain in accuracy."
    if spec.keep_best:
        yield "The epoch with the least validation loss was kept."
    if spec.emphasize:
        rules = listed(map(_condition, spec.emphasize), "or")
        yield f"Scans with {rules} were shown twice an epoch."
    changes = [f"random {listed(found)}"] if (found := _augmentations(recipe.augmentation)) else []
    if _reads_hippocampi(recipe):
        changes.append("simulated hippocampal atrophy")
    if changes:
        yield f"Images were augmented with {', and with '.join(changes)}."


def _schedule(spec: TrainingSpec) -> str:
    return {
        "cosine": "with cosine decay",
        "step": f"multiplied by {spec.rate_factor:g} every {spec.rate_epochs} epochs",
        "plateau": f"multiplied by {spec.rate_factor:g} at each plateau",
    }[spec.schedule]


def _augmentations(spec: AugmentationSpec) -> list[str]:
    changes = (
        (spec.rotation_degrees, f"rotation (±{spec.rotation_degrees:g}°)"),
        (spec.shift_mm, f"translation (±{spec.shift_mm:g} mm)"),
        (spec.scale, f"scaling (±{spec.scale:.0%})"),
        (spec.contrast, f"contrast (±{spec.contrast:.0%})"),
        (spec.gamma, f"gamma (±{spec.gamma:.0%})"),
        (spec.blur_mm, f"Gaussian blur (SD up to {spec.blur_mm:g} mm)"),
        (spec.mirror, "left-right mirroring"),
    )
    return [words for limit, words in changes if limit]


def _calibration(info: ModelInfo) -> Iterator[str]:
    if info.target:
        return
    data = "in nested cross-validation" if info.recipe.split.inner_folds else "on the validation scores"
    if info.threshold is None:
        rule = "the most probable class was chosen"
    else:
        origin = "fixed beforehand" if info.recipe.threshold else "by Youden's index"
        rule = f"the threshold for {info.classes[1]} was {info.threshold:.2f}, {origin}"
    yield f"Probabilities were calibrated by Platt scaling {data}, and {rule}."


def _condition(text: str) -> str:
    signs = text.replace(">=", "≥").replace("<=", "≤").replace("!=", "≠").replace("==", "=")
    return re.sub(r"\b(cdr|mmse|apoe)\b", lambda score: score[0].upper(), signs)


def _decimal(value: float) -> str:
    return f"{Decimal(f'{value:g}'):f}"


def _by(lengths: Iterable[float]) -> str:
    return "×".join(f"{length:g}" for length in lengths)
