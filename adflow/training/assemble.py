"""Turning a trial's trained networks into a model: baselines, calibration, scores and the card."""

import logging
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from safetensors.numpy import save

from adflow import __version__
from adflow.bids.tsv import write_tsv
from adflow.cohort.columns import column_key
from adflow.cohort.conditions import is_control
from adflow.cohort.values import value_key
from adflow.files import atomic, file_digest, read_json, write_json, write_text
from adflow.models import folder as layout
from adflow.models.card import model_card
from adflow.models.decision import Decision
from adflow.models.folder import MODEL, ErrorScore, ModelInfo, Score
from adflow.models.recipe import Recipe, change_recipe
from adflow.models.source import adni_key
from adflow.models.trained import load_networks
from adflow.stats.inference import class_auc, errors, interval_columns
from adflow.study.selection import first_scans
from adflow.training.baselines import (
    NEEDS,
    VOLUMES,
    Features,
    feature_sets,
    fit_baseline,
    stack_features,
)
from adflow.training.by_age import FEWEST, HeldOut, age_errors, cross_fitted, fit_adjustment
from adflow.training.cache import Example
from adflow.training.calibration import fit_decision
from adflow.training.cohort import Member
from adflow.training.experiment import Experiment
from adflow.training.held_out import aged_people, constant_networks, network_scores
from adflow.training.schedule import validation_steers
from adflow.training.splits import Trial

log = logging.getLogger(__name__)


def assemble_model(experiment: Experiment, trial: Trial, examples: Sequence[Example], device: str) -> None:
    """Write the rest of the model folder, ``model.json`` last. The test set plays no part."""
    folder, used = experiment.model_folder(trial), trial.trained | trial.validated
    untested = [example for example in examples if example.member.person in used]
    members = [example.member for example in untested]
    features = Features.for_training(members)
    _write_history(experiment, trial)
    held_out = network_scores(experiment, trial, members)
    held_out |= _fit_baselines(experiment, trial, untested, features)
    info = _model_info(experiment, trial, members, features, held_out)
    if experiment.recipe.age.adjust:
        others = _other_ages(experiment, trial, examples)
        held = aged_people(experiment, trial, load_networks(folder, info, device, experiment.code), others)
        info = _adjusted_for_age(experiment, info, held, {example.member.person for example in others})
    write_text(folder / layout.CARD, model_card(info))
    write_json(folder / layout.DESCRIPTION, info.model_dump(mode="json"))
    if flaw := info.warning(None):
        log.warning("Trial %d: %s", trial.number, flaw)
    score = info.performance[0]
    measure, value = ("AUC", score.auc) if isinstance(score, Score) else ("Mean error", score.mae)
    log.info("Trial %d is complete. %s on %s: %.3f.", trial.number, measure, score.data, value)


def _model_info(
    experiment: Experiment,
    trial: Trial,
    members: Sequence[Member],
    features: Features,
    held_out: Mapping[str, np.ndarray],
) -> ModelInfo:
    """The model before any adjustment for age. ``held_out`` has each method's scores for the members."""
    folder, people = experiment.model_folder(trial), first_scans(members)
    targets = experiment.cohort.targets(members)
    once = np.isin([member.scan.name for member in members], [person.scan.name for person in people])
    decisions: dict[str, Decision] = {}
    performance = []
    for method, probabilities in held_out.items():
        rows = once & np.isfinite(probabilities).all(1)
        if experiment.cohort.classes:
            decisions[method] = fit_decision(probabilities[rows], targets[rows], experiment.recipe.threshold)
        performance.append(_score(experiment, method, probabilities[rows], targets[rows]))
    before = experiment.start.info if experiment.start else None
    ages = [m.age for m in members if m.age is not None] + list((before and before.age_range) or ())
    counts = {name: sum(person.label == name for person in people) for name in experiment.cohort.classes}
    return ModelInfo(
        format_version=layout.FORMAT_VERSION,
        adflow_version=__version__,
        name=experiment.name,
        trial=trial.number,
        classes=experiment.cohort.classes,
        engine=experiment.source.engine,
        method_revision=experiment.cohort.method_revision,
        dataset=experiment.source.dataset,
        earlier_datasets=tuple(
            d for d in (before.datasets if before else ()) if d != experiment.source.dataset
        ),
        people=counts or {experiment.recipe.cohort.label_column: len(people)},
        age_range=(min(ages), max(ages)) if ages else None,
        youngest_patient=_youngest_patient(experiment, members),
        decisions=decisions,
        performance=tuple(performance),
        constant_networks=tuple(constant_networks(experiment, trial)),
        scanners=tuple(features.scanners),
        regions=tuple(features.regions) if VOLUMES in held_out else (),
        thickness=dict(features.thickness) if VOLUMES in held_out else {},
        recipe=_shareable_recipe(experiment),
        weights={name: file_digest(folder / name) for name in layout.weights_names(experiment.recipe)},
        trained_on=tuple(sorted(_keys(experiment, trial.trained) | (before.seen if before else set()))),
        validated_on=tuple(sorted(_keys(experiment, trial.validated - trial.trained))),
        excluded=tuple(sorted(experiment.cohort.excluded)),
    )


def _youngest_patient(experiment: Experiment, members: Sequence[Member]) -> float | None:
    """Where no class is named like controls, as with stable and converted patients, everyone counts."""
    ages = [m.age for m in members if m.age is not None and not is_control(m.label)]
    if experiment.start and experiment.start.info.classes == experiment.cohort.classes:
        ages += filter(None, [experiment.start.info.youngest_patient])
    return min(ages, default=None) if experiment.cohort.classes else None


def _other_ages(experiment: Experiment, trial: Trial, examples: Sequence[Example]) -> list[Example]:
    """Those of the healthy people of other ages who are known not to be from a held-out site."""
    people = {member.person for member in experiment.cohort.other_ages}
    others = [example for example in examples if example.member.person in people]
    if not (trial.test and experiment.recipe.split.group_by):
        return others
    column = column_key(experiment.recipe.split.group_by)
    tested = {value_key(str(m.cells[column])) for m in experiment.cohort.members if m.person in trial.test}
    return [e for e in others if (cell := e.member.cells.get(column)) and value_key(cell) not in tested]


def _keys(experiment: Experiment, people: Collection[str]) -> set[str]:
    """These people's keys, and those by which people of ADNI are known in other datasets."""
    return {
        *people,
        *filter(None, (adni_key(m.scan) for m in experiment.cohort.everyone if m.person in people)),
    }


def _score(
    experiment: Experiment, method: str, probabilities: np.ndarray, targets: np.ndarray
) -> Score | ErrorScore:
    """From a scan a person."""
    persons = np.arange(len(targets))
    if experiment.cohort.classes:
        area = class_auc(probabilities, targets, persons)
        intervals = {"auc": (area.cross_validated() if experiment.recipe.split.folds > 1 else area).interval}
    else:
        intervals = errors(probabilities[:, 0], targets, persons)
        del intervals["rmse"]
    cells = {name: None if np.isnan(value) else value for name, value in interval_columns(intervals).items()}
    kind = Score if experiment.cohort.classes else ErrorScore
    return kind.model_validate(
        {"method": method, "data": _data_name(experiment), "people": len(targets)} | cells
    )


def _adjusted_for_age(
    experiment: Experiment, info: ModelInfo, held_out: Mapping[str, HeldOut], others: Collection[str]
) -> ModelInfo:
    """The model with an adjustment for each of its networks, and with the scores that these give."""
    control, threshold = experiment.recipe.cohort.control, experiment.recipe.threshold
    people = held_out[MODEL]
    if np.bincount(people.targets[people.in_cohort], minlength=len(info.classes)).min() < FEWEST:
        log.warning(
            "Not adjusted for age: that needs %d validation people with an age in each class.", FEWEST
        )
        return info
    scores = {score.method: score for score in info.performance}
    for method, own in held_out.items():
        calibrated = cross_fitted(own, control, threshold)[0]
        scores[method] = _score(experiment, method, calibrated[own.in_cohort], own.targets[own.in_cohort])
    changes = {
        "age_adjustments": {name: fit_adjustment(own, control, threshold) for name, own in held_out.items()},
        "age_errors": age_errors(people, control, threshold, info.least_age or 0),
        "performance": tuple(scores.values()),
        "validated_on": tuple(sorted({*info.validated_on, *_keys(experiment, others)})),
    }
    return info.model_copy(update=changes)


def _shareable_recipe(experiment: Experiment) -> Recipe:
    """The recipe without conditions that name people: the folder is shared, and used on other datasets.

    Emphasis that no scan got is left out too, so that the methods do not claim it.
    """
    recipe, private = experiment.recipe, experiment.cohort.private_rules
    emphasis = filter(experiment.cohort.anyone_meets, recipe.training.emphasize)
    rules = {"cohort.select": recipe.cohort.select, "training.emphasize": tuple(emphasis)}
    return change_recipe(
        recipe, {key: [r for r in texts if r not in private] for key, texts in rules.items()}
    )


def _write_history(experiment: Experiment, trial: Trial) -> None:
    rows = [
        {"network": architecture, "fold": fold} | row
        for architecture, fold in experiment.networks()
        if not experiment.is_inner(fold)
        for row in read_json(experiment.record(trial, architecture, fold))["history"]
    ]
    write_tsv(experiment.model_folder(trial) / layout.HISTORY, rows)


def _fit_baselines(
    experiment: Experiment, trial: Trial, examples: Sequence[Example], features: Features
) -> dict[str, np.ndarray]:
    """Save the baselines' weights, and return their probabilities as :func:`network_scores` does."""
    column = column_key(experiment.recipe.cohort.label_column)
    rows = [features.read(example.member, example.read().unpack()) for example in examples]
    targets, persons = np.array([e.target for e in examples]), [e.member.person for e in examples]
    fits = {
        name: fit_baseline(
            name,
            values,
            feature_sets(name, values, features.names, column, targets),
            targets,
            persons,
            trial.folds,
        )
        for name, values in stack_features(rows).items()
    }
    for name, fit in fits.items():
        if not fit and trial.number == 1:
            log.info("There is no %s: it needs %s.", name, NEEDS[name])
    with atomic(experiment.model_folder(trial) / layout.BASELINES) as partial:
        partial.write_bytes(save({name: fit[0] for name, fit in fits.items() if fit}))
    return {name: fit[1] for name, fit in fits.items() if fit}


def _data_name(experiment: Experiment) -> str:
    name = "validation people" if experiment.recipe.split.folds == 1 else "held-out folds"
    is_optimistic = validation_steers(experiment.recipe.training)
    return f"{name} (optimistic: they influenced training)" if is_optimistic else name
