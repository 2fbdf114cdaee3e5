"""Running each trial of a model, and its baselines, on the people that the trial has not learned from."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from adflow.cohort.columns import column_key
from adflow.cohort.values import value_key
from adflow.errors import ModelError
from adflow.models.folder import BASELINES, ModelInfo, read_arrays
from adflow.models.inputs import InputError, input_shape
from adflow.models.predict import each_scan, model_input
from adflow.models.saliency import saliency_maps
from adflow.models.source import Source
from adflow.models.trained import Trained
from adflow.training.baselines import NEEDS, Features, apply_baseline
from adflow.training.cohort import Cohort, Member

TEST, VALIDATION = "test", "validation"
_TRAINED = "trained on this person"


@dataclass
class Predictions:
    """What the trials of one model have produced so far."""

    rows: list[dict[str, Any]] = field(default_factory=list)
    """A row for each trial, scan and method."""
    left_out: dict[tuple[int, str], list[str]] = field(default_factory=lambda: defaultdict(list))
    """The scans that a trial did not test, by trial and reason."""
    without_baseline: dict[tuple[int, str], list[str]] = field(default_factory=lambda: defaultdict(list))
    """Likewise, those that only a baseline did not score."""
    saliency: dict[tuple[str, str], Any] = field(default_factory=lambda: defaultdict(float))
    """By network and class, the sum of that class's maps over the test scans that belong to it."""

    @property
    def tested(self) -> set[str]:
        return {row["scan"] for row in self.rows if row["role"] == TEST}

    def never_tested(self) -> Counter[str]:
        """How many scans no trial tested, by reason. Training counts only if no other trial gives one."""
        tested, reasons = self.tested, dict[str, str]()
        for (_, reason), scans in self.left_out.items():
            for scan in set(scans) - tested:
                if reason != _TRAINED or scan not in reasons:
                    reasons[scan] = reason
        return Counter(reasons.values())


def score_trial(
    found: Predictions, model: Trained, folder: Path, source: Source, cohort: Cohort, saliency: bool
) -> None:
    """Add one trial's predictions to ``found``."""
    info, baselines = model.info, _load_baselines(folder, model.info)
    trained = _people_with(info.trained_on, info, source, cohort)
    validated = _people_with(info.validated_on, info, source, cohort)
    newcomers = _newcomers(info, source, cohort)
    of_known_site = f"from a {info.recipe.split.group_by} that the model learned from"
    for reason, people in ((_TRAINED, trained), (of_known_site, newcomers)):
        if scans := [member.scan.name for member in cohort.members if member.person in people]:
            found.left_out[info.trial, reason] = scans
    members = [member for member in cohort.members if member.person not in trained | newcomers]

    def score(member: Member) -> tuple[dict[str, dict[str, Any]], dict[str, np.ndarray]] | str:
        """Each method's cells and each network's saliency, or why there are none."""
        try:
            volume, covariates = model_input(source, member.scan, info, member.age, member.sex)
            raw = model.probabilities(volume, covariates)
        except InputError as error:
            return error.status
        features = Features.of_model(info).read(member, volume)
        outputs = {
            name: apply_baseline(baselines[name], features[name]) for name in NEEDS if name in baselines
        }
        known = {name: output for name, output in outputs.items() if np.isfinite(output).all()}
        answers = _answers(model, raw, known, member.years)
        if not saliency or member.person in validated:
            return answers, {}
        own_output = info.outputs.index(info.target or member.label)
        return answers, saliency_maps(model, volume, covariates, own_output)

    results = each_scan(model, score, members, f"{info.name}, trial {info.trial}")
    for member, result in zip(members, results, strict=True):
        scan = member.scan
        if isinstance(result, str):
            found.left_out[info.trial, result].append(scan.name)
            continue
        answers, maps = result
        role = VALIDATION if member.person in validated else TEST
        if role == VALIDATION:
            found.left_out[info.trial, "validated on this person"].append(scan.name)
        row = scan.columns | {"person": member.person, "model": info.name, "trial": str(info.trial)}
        for method, cells in answers.items():
            found.rows.append(row | {"method": method, "role": role, "label": member.label} | cells)
        for name in (name for name in NEEDS if name not in answers):
            found.without_baseline[info.trial, _why_no_baseline(name, name in baselines)].append(scan.name)
        for network, values in maps.items():
            found.saliency[network, info.target or member.label] += values


def _people_with(keys: Iterable[str], info: ModelInfo, source: Source, cohort: Cohort) -> set[str]:
    """The cohort's people whom the model knows by one of these keys."""
    wanted = set(keys)
    return {member.person for member in cohort.members if source.keys_in(info, member.scan) & wanted}


def _why_no_baseline(name: str, is_trained: bool) -> str:
    cause = "has no such data for this scan" if is_trained else f"was not trained: it needs {NEEDS[name]}"
    return f"only from {name}, which {cause}"


def _newcomers(info: ModelInfo, source: Source, cohort: Cohort) -> set[str]:
    """If a model holds out whole sites: the people who joined one of its own sites after it was trained."""
    if not info.recipe.split.group_by or source.dataset != info.dataset:
        return set()
    column, sites = column_key(info.recipe.split.group_by), defaultdict(set)
    for row in cohort.all_rows:
        if (cell := row.cells.get(column)) and source.in_training(info, row.scan) == "yes":
            sites[row.scan.participant_id].add(value_key(cell))
    # Only one site of somebody who moved was used, and the model does not record which.
    seen = {site for own in sites.values() if len(own) == 1 for site in own}
    new = [member for member in cohort.members if source.in_training(info, member.scan) != "yes"]
    return {member.person for member in new if value_key(str(member.cells[column])) in seen}


def _answers(
    model: Trained, raw: np.ndarray, baselines: dict[str, np.ndarray], years: int | None
) -> dict[str, dict[str, Any]]:
    """Each method's cells for one scan, from the networks' and the baselines' raw outputs."""
    if model.info.target:
        estimates = model.estimates(raw) | {name: output.item() for name, output in baselines.items()}
        return {method: {"predicted": estimate} for method, estimate in estimates.items()}
    classes = model.info.classes
    outcomes = model.outcomes(raw, years) | {name: model.decide(name, p) for name, p in baselines.items()}
    return {
        method: {"predicted": classes[choice]}
        | {f"p_{c}": p for c, p in zip(classes, probabilities, strict=True)}
        for method, (probabilities, choice) in outcomes.items()
    }


def _load_baselines(folder: Path, info: ModelInfo) -> dict[str, np.ndarray]:
    baselines = read_arrays(folder / BASELINES)
    sizes = Features.of_model(info).counts(input_shape(info.recipe.input))
    for name, weights in baselines.items():
        shape = (info.recipe.split.folds, len(info.outputs), sizes.get(name, 0) + 1)
        if (info.classes and name not in info.decisions) or weights.shape != shape:
            raise ModelError(f"In '{folder.name}', {BASELINES} is another model's.")
    return {name: weights for name, weights in baselines.items() if weights[..., :-1].any()}
