"""Evaluating models on a dataset."""

import csv
import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from adflow.bids.provenance import read_provenance
from adflow.bids.tsv import MISSING, read_tsv
from adflow.cohort.tables import column_key
from adflow.errors import DatasetError, ModelError
from adflow.evaluation import estimates, metrics
from adflow.evaluation.compare import delong_rows
from adflow.evaluation.headline import headline_rows
from adflow.evaluation.regions import mean_maps, region_rows
from adflow.evaluation.results import Results, Tables, check_output_folder
from adflow.evaluation.scoring import TEST, Predictions, score_trial
from adflow.imaging.image import Image
from adflow.models.folder import (
    HISTORY,
    MODEL,
    ModelInfo,
    bids_label,
    check_models,
    fingerprint,
    read_trials,
)
from adflow.models.inputs import input_grid
from adflow.models.recipe import Section, change_recipe
from adflow.models.source import Source
from adflow.models.trained import VOTE, load_model
from adflow.stats.characteristics import USUAL_COLUMNS, characteristic_rows
from adflow.study.selection import first_scans
from adflow.training.cohort import Cohort, build_cohort

log = logging.getLogger(__name__)

Named = Iterator[tuple[str, Iterable[dict[str, Any]]]]
"""Tables' names with their rows."""


@dataclass(frozen=True)
class Options:
    labels: Path | None = None
    changes: Mapping[str, Any] = field(default_factory=dict)
    """Changes to the cohort rules that each model was trained with."""
    by: Sequence[str] = ()
    describe: Sequence[str] = ()
    saliency: bool = False
    device: str = "auto"
    network_code: Path | None = None


class _Epoch(Section):
    """A row of a model's history."""

    network: str
    fold: int
    epoch: int
    learning_rate: float
    train_loss: float
    validation_loss: float | None
    validation_accuracy: float | None


def evaluate(derivatives: Path, out_dir: Path, models: Sequence[str], options: Options) -> Results:
    """Score every trial of each model on the people it has not seen, and write the tables."""
    check_output_folder(out_dir)
    source, studies = Source.open(derivatives), [read_trials(model) for model in models]
    source.check_outside(out_dir, "an evaluation")
    infos = check_models([next(iter(trials)) for trials in studies], source.engine, options.network_code)
    cohorts = [_cohort(source, info, options) for info in infos]
    tables: Tables = defaultdict(list)
    described, maps, images, tests = {}, [], {}, {}
    for trials, info, cohort in zip(studies, infos, cohorts, strict=True):
        curves = [row for trial in trials.items() for row in _history(*trial)]
        found = _score(trials, info, source, cohort, options)
        tables["predictions"] += found.rows
        predictions = metrics.with_pooled(pd.DataFrame(found.rows), info.recipe.split.trials_a_repeat)
        tests[info.name] = test = predictions[predictions["role"] == TEST]
        held_out = info.recipe.split.group_by if source.dataset == info.dataset else None
        headline = headline_rows(test, cohort.classes, held_out, _cells(cohort, column_key(held_out or "")))
        for name, rows in (
            *_performance(predictions, info, cohort, options),
            *_people(found, info, cohort, options),
            ("headline", headline),
            ("learning_curves", curves),
        ):
            tables[name] += [{"model": info.name} | row for row in rows]
        for (method, label), values in mean_maps(found.saliency).items():
            desc = bids_label(info.name) + ("" if method == MODEL else bids_label(method))
            file = f"{source.space(info.recipe.input)}_label-{bids_label(label)}_desc-{desc}_saliency.nii.gz"
            signed = Image(values, input_grid(info.recipe.input).affine)
            images[file] = signed.with_data(abs(values))
            entry = {"model": info.name, "method": method, "class": label}
            maps.append(entry | {"file": file})
            tables["saliency_regions"] += [entry | row for row in region_rows(signed)]
        fingerprints = {str(trial.trial): fingerprint(folder) for folder, trial in trials.items()}
        described[info.name] = {
            "classes": info.classes,
            "target": info.target,
            "trained_on": ", after ".join(info.datasets),
            "acknowledgement": info.recipe.acknowledgement,
            "fingerprints": fingerprints,
        }
    for name, rows in _comparisons(tests, infos):
        tables[name] += rows
    results = Results(out_dir, source.dataset, described, [name for name in tables if tables[name]], maps)
    results.write(tables, images)
    return results


def _cohort(source: Source, info: ModelInfo, options: Options) -> Cohort:
    if options.changes.get("cohort.regress") and not info.target:
        raise ModelError(f"'{info.name}' tells classes apart. It was not trained with a --target.")
    if "cohort.conversion" in options.changes and not info.recipe.cohort.conversion:
        raise ModelError(f"'{info.name}' does not predict conversion. It was not trained with --conversion.")
    changes = {"cohort.classes": info.classes, "cohort.scans": "first", **options.changes}
    if source.dataset != info.dataset:  # Nobody is held out here, so nobody needs a site.
        changes["split.group_by"] = None
    recipe = change_recipe(info.recipe, changes)
    columns = [column_key(column) for column in (*options.by, *options.describe)]
    cohort = build_cohort(
        source, options.labels, recipe, fixed_classes=True, columns=columns, excluded=info.excluded
    )
    if warning := info.warning(read_provenance(source.root, cohort.members[0].scan)):
        log.warning("%s: %s", info.name, warning)
    return cohort


def _score(
    trials: Collection[Path], info: ModelInfo, source: Source, cohort: Cohort, options: Options
) -> Predictions:
    found = Predictions()
    if len(trials) < info.recipe.split.trials:
        log.warning("%s: scoring %d of its %d trials.", info.name, len(trials), info.recipe.split.trials)
    if info.age_adjustments and (unknown := sum(member.age is None for member in cohort.members)):
        log.warning(
            "%s: %d scans have no age, and are scored without the adjustment for it.", info.name, unknown
        )
    source.warn_of_overlap(info, (member.scan for member in cohort.members))
    for folder in trials:
        model = load_model(folder, options.device, options.network_code)
        score_trial(found, model, folder, source, cohort, options.saliency)
    tested = len(found.tested)
    reasons = "; ".join(f"{reason}: {count}" for reason, count in sorted(found.never_tested().items()))
    if not tested:
        raise DatasetError(
            f"Nobody is left to test '{info.name}' on ({reasons}). Its card has its validation scores."
        )
    if reasons:
        log.info("%s was tested on %d of %d scans (%s).", info.name, tested, len(cohort.members), reasons)
    return found


def _performance(predictions: pd.DataFrame, info: ModelInfo, cohort: Cohort, options: Options) -> Named:
    classes, test = cohort.classes, predictions[predictions["role"] == TEST]
    rows = list(metrics.metric_rows(predictions, classes) if classes else estimates.error_rows(predictions))
    yield "metrics", rows
    yield "summary", metrics.summary_rows(pd.DataFrame(rows))
    for column in _group_columns(options, info, cohort):
        values = _cells(cohort, column)
        if classes:
            yield "groups", metrics.group_rows(test, classes, column, values)
        else:
            yield "groups", estimates.group_error_rows(test, column, values)
    if not classes:
        return
    yield "confusion", metrics.confusion_rows(predictions, classes)
    yield "roc", metrics.roc_rows(predictions, classes)
    yield "misclassified", metrics.misclassified_rows(test[test["trial"].str.isdigit()], classes)
    years = {member.scan.name: member.years for member in cohort.members}
    control = info.classes[info.recipe.cohort.control]
    yield "age_bands", metrics.age_band_rows(test, control, years)
    yield "age_trend", metrics.age_trend_rows(test, control, years)


def _cells(cohort: Cohort, column: str) -> dict[str, str | None]:
    return {member.scan.name: member.cells.get(column) for member in cohort.members}


def _group_columns(options: Options, info: ModelInfo, cohort: Cohort) -> list[str]:
    """Those that were asked for, and the one by which the model held people out."""
    columns = dict.fromkeys(map(column_key, filter(None, [*options.by, info.recipe.split.group_by])))
    return [column for column in columns if any(member.cells.get(column) for member in cohort.members)]


def _people(found: Predictions, info: ModelInfo, cohort: Cohort, options: Options) -> Named:
    """Who was in the cohort, and who was left out."""
    people = first_scans(cohort.members)
    wanted = dict.fromkeys([*USUAL_COLUMNS, *map(column_key, options.describe)])
    columns = [column for column in wanted if any(person.cells.get(column) for person in people)]
    groups = {name: [person.cells for person in people if person.label == name] for name in cohort.classes}
    column = options.changes.get("cohort.label_column", info.recipe.cohort.label_column)
    yield "confounds", cohort.confounds(column)
    yield "cohort", characteristic_rows(groups or {"all": [person.cells for person in people]}, columns)
    rows = ({"person": p.person, "label": p.label} | {c: p.cells.get(c) for c in columns} for p in people)
    yield "people", rows
    yield "left_out", _left_out_rows(found, cohort)


def _left_out_rows(found: Predictions, cohort: Cohort) -> metrics.Rows:
    of_all_trials = [(("all", reason), scans) for reason, scans in cohort.left_out.items()]
    of_one_trial = sorted((found.left_out | found.without_baseline).items(), key=lambda item: item[0][0])
    for (trial, reason), scans in (*of_all_trials, *of_one_trial):
        yield {"trial": trial, "reason": reason, "count": len(scans), "names": " ".join(scans)}


def _history(folder: Path, info: ModelInfo) -> list[dict[str, Any]]:
    """How training went, if the model says."""
    try:
        rows = read_tsv(folder / HISTORY) if (folder / HISTORY).exists() else []
        for row in rows:
            _Epoch.model_validate({name: None if cell == MISSING else cell for name, cell in row.items()})
    except (ValueError, csv.Error):
        raise ModelError(f"In '{folder.name}', {HISTORY} is damaged. The model works without it.") from None
    return [{"trial": info.trial} | row for row in rows]


def _comparisons(tests: Mapping[str, pd.DataFrame], infos: Sequence[ModelInfo]) -> Named:
    """Each model against its own networks and baselines, and against later models of the same outputs."""
    for position, info in enumerate(infos):
        rivals = [
            (info.name, method)
            for method in tests[info.name]["method"].unique()
            if method not in (MODEL, VOTE)
        ]
        rivals += [
            (other.name, MODEL) for other in infos[position + 1 :] if set(other.outputs) == set(info.outputs)
        ]
        for name, method in rivals:
            test = tests[info.name][tests[info.name]["method"] == MODEL]
            other = tests[name][tests[name]["method"] == method]
            if name == info.name:  # A baseline may lack data for some scans.
                test = test.merge(other[["trial", "scan"]])
            names = {"model": info.name, "other_model": name, "other_method": method}
            if info.target:
                yield "error_differences", [names | row for row in estimates.difference_rows(test, other)]
            else:
                yield "delong", [names | row for row in delong_rows(test, other, info.classes)]
