"""Describing models and recipes in words."""

from collections.abc import Iterator
from pathlib import Path

from adflow.bids.methods import resolved
from adflow.models.age import AgeErrors
from adflow.models.folder import CARD, MODEL, ModelInfo, model_names, read_trials
from adflow.models.inputs import input_shape
from adflow.models.methods import training_paragraph, use_paragraph
from adflow.models.network import outline_network
from adflow.models.recipe import Recipe, load_recipe, recipe_names
from adflow.models.trained import load_model


def describe(name_or_path: str) -> str:
    """A model's card, or what a recipe would train."""
    path = Path(name_or_path)
    is_recipe = name_or_path in recipe_names() and name_or_path not in model_names()
    if not path.is_dir() and (is_recipe or path.suffix == ".toml"):
        recipe = load_recipe(name_or_path)
        return "\n".join([f"# Recipe {path.stem}", "", recipe.description, "", *_facts(recipe), ""])
    trials = read_trials(name_or_path)
    folder, info = next(iter(trials.items()))
    if not info.recipe.network.code_sha256:
        load_model(folder)  # Refuses weights that do not fit the networks.
    file = folder / CARD
    card = file.read_text(encoding="utf-8", errors="replace") if file.is_file() else model_card(info)
    total = info.recipe.split.trials
    return card + (
        f"\nThis is trial {info.trial} of {total}; {len(trials)} found here.\n" if total > 1 else ""
    )


def count_parameters(architecture: str, recipe: Recipe) -> int:
    network = outline_network(architecture, recipe, max(len(recipe.cohort.classes), 2))
    return sum(parameter.numel() for parameter in network.parameters())


def model_card(info: ModelInfo) -> str:
    recipe = info.recipe
    people = ", ".join(f"{count} {'people' if info.target else name}" for name, count in info.people.items())
    ages = f", aged {info.age_range[0]:.0f} to {info.age_range[1]:.0f}" if info.age_range else ""
    tuned = "baselines' penalties were" if info.regions else "voxel baseline's penalty was"
    methods, cited = resolved(f"{use_paragraph(info)}\n\n{training_paragraph(info)}")
    lines = [
        f"# Model {info.name}",
        "",
        f"{recipe.description} For research, not for diagnosis.".strip(),
        "",
        *_facts(recipe),
        f"- Engine: {info.engine or 'unnamed'} only" if recipe.input.reads_tissues else "- Engine: any",
        "\n## Training data\n",
        f"{info.dataset or 'An unnamed dataset'}: {people}{ages}.",
        *(f"It started from a model that had learned from {name}." for name in info.earlier_datasets),
        *(
            ["The labels were shuffled: this model is only a control."]
            if recipe.cohort.shuffle_labels
            else []
        ),
        *(f"\n{text.strip()}" for text in (recipe.notes, recipe.acknowledgement) if text),
        "\n## Methods\n",
        methods,
        "\n`model.json` has every setting.",
        *([] if info.target else ["\n## Probabilities\n", *_probabilities(info)]),
        "\n## Measured performance\n",
        *([f"**{flaw}**\n"] if (flaw := info.warning(None)) else []),
        f"On {info.performance[0].data}. The {tuned} chosen on the same people.\n",
        *_performance(info),
        *(_age_errors(info.age_errors, info.least_age) if info.age_errors else []),
        "\n`adflow-model evaluate` scores the model on people it has not seen.\n",
        "## References\n",
        *(f"- {reference}" for reference in cited),
        "",
    ]
    return "\n".join(lines)


def _performance(info: ModelInfo) -> Iterator[str]:
    measures = (
        "Mean absolute error | 95% interval | R² | 95% interval" if info.target else "AUC | 95% interval"
    )
    yield f"| Method | People | {measures} |"
    yield "|---|---|---|---|---|---|" if info.target else "|---|---|---|---|"
    for score in info.performance:
        values = score.model_dump()
        cells = []
        for name in ("mae", "r2") if info.target else ("auc",):
            value, low, high = (values[name + suffix] for suffix in ("", "_low", "_high"))
            cells.append("n/a" if value is None else f"{value:.3f}")
            cells.append("n/a" if low is None else f"{low:.3f} to {high:.3f}")
        yield f"| {score.method} | {score.people} | {' | '.join(cells)} |"


def _probabilities(info: ModelInfo) -> Iterator[str]:
    split = info.recipe.split
    if split.inner_folds:
        yield "The folds' average is calibrated by nested cross-validation."
    elif split.folds > 1:
        yield "Calibration is fitted to the scores of single folds, and applied to their average."
    else:
        yield "Calibration comes from validation data."
    yield "The probabilities assume that the classes are as common as in the training data."
    if info.threshold is None:
        yield "The class with the largest probability is predicted."
    else:
        origin = "fixed in the recipe" if info.recipe.threshold else "Youden's, from validation data"
        yield f"The prediction is {info.classes[1]} when its probability is {info.threshold:.3f} or more."
        yield f"That threshold is {origin}."
    if info.least_age:
        yield f"Nobody under {info.least_age} gets a class."
    if adjustment := info.age_adjustments.get(MODEL):
        ages = adjustment.curve.ages
        yield (
            f"\nEach score is judged against healthy people of the same age, from {ages[0]:.0f} to "
            f"{ages[-1]:.0f} years. Without an age the probabilities are not adjusted, and a class is "
            "predicted only if it is the same at every training age."
        )


def _age_errors(errors: AgeErrors, least_age: int | None) -> Iterator[str]:
    def share(hits: int, people: int) -> str:
        return f"{hits} of {people} ({hits / people:.0%})" if people else "–"

    yield "\nThe networks' scores are adjusted for age. Each person's adjustment was fitted without them."
    if errors.trend:
        trend = "{:.2f} a decade (95% interval {:.2f} to {:.2f})".format(*errors.trend)
        yield f"Among the controls of the training ages, the log odds change by {trend}."
    if least_age:
        yield f"The table counts those who get a class, from the age of {least_age}."
    yield "\n| Ages | False alarms among controls | Cases found (sensitivity) |\n|---|---|---|"
    for row in errors.decades:
        yield f"| {row.ages} | {share(row.false_alarms, row.controls)} | {share(row.found, row.cases)} |"


def _facts(recipe: Recipe) -> list[str]:
    spec, split = recipe.input, recipe.split
    networks = (
        f"- Network: the user's own. It runs only with `--network-code` and the file whose SHA-256 is {code}"
        if (code := recipe.network.code_sha256)
        else f"- Network: {name}, {count_parameters(name, recipe):,} parameters"
        for name in recipe.network.architectures
    )
    return [
        f"- Reads: {', '.join(f'`{file}`' for file in spec.files)}",
        *(["- Tissue maps: modulated, unless SPM or other software made them"] if spec.modulated else []),
        f"- Input: {'×'.join(map(str, input_shape(spec)))} (channels, x, y, z), from a box of "
        f"{'×'.join(map(str, spec.size))} mm that starts at ({', '.join(f'{v:g}' for v in spec.origin)})",
        f"- Covariates: {', '.join(spec.covariates) or 'none'}",
        f"- Estimates: {recipe.cohort.label_column}"
        if recipe.cohort.regress
        else f"- Classes: {', '.join(recipe.cohort.classes) or 'those found in the labels'}",
        *networks,
        f"- Split: trials {split.trials}, folds {split.folds}, test share {split.test:.0%}",
    ]
