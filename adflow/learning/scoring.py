"""Running each trial of a model, and its baselines, on the people that the trial has not learned from."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from adflow.errors import ModelError
from adflow.learning.baselines import apply_baseline, baseline_features, feature_counts
from adflow.learning.cohort import Cohort
from adflow.models.folder import BASELINES, ModelInfo, read_arrays
from adflow.models.inputs import InputError, input_shape
from adflow.models.predict import model_inputs
from adflow.models.saliency import saliency_maps
from adflow.models.source import Source
from adflow.models.trained import load_model

TEST, VALIDATION = "test", "validation"


@dataclass
class Scores:
    """What the trials of one model have produced so far."""

    rows: list[dict[str, Any]] = field(default_factory=list)
    """A row for each trial, scan and method."""
    left_out: dict[tuple[int, str], list[str]] = field(default_factory=lambda: defaultdict(list))
    """Scans by trial and reason."""
    saliency: dict[tuple[str, str], Any] = field(default_factory=lambda: defaultdict(float))
    """By network and class, the sum of that class's maps over the test scans that belong to it."""


def score_trial(
    scores: Scores, folder: Path, source: Source, cohort: Cohort, device: str, saliency: bool
) -> None:
    """Add one trial's predictions to ``scores``."""
    model = load_model(folder, device)
    info, baselines = model.info, _load_baselines(folder, model.info)
    trained, validated = set(info.trained_on), set(info.validated_on)
    if known := [member.scan.name for member in cohort.members if member.person in trained]:
        scores.left_out[info.trial, "trained on this person"] = known
    members = [member for member in cohort.members if member.person not in trained]
    inputs = model_inputs(source, info, [(member.scan, member.age, member.sex) for member in members])
    progress = tqdm(members, desc=f"{info.name}, trial {info.trial}", unit="scan", disable=None)
    for member, given in zip(progress, inputs, strict=True):
        role = VALIDATION if member.person in validated else TEST
        try:
            if isinstance(given, InputError):
                raise given
            volume, covariates = given
            outcomes = model.outcomes(model.probabilities(volume, covariates))
        except InputError as error:
            scores.left_out[info.trial, error.status].append(member.scan.name)
            continue
        if role == VALIDATION:
            scores.left_out[info.trial, "validated on this person"].append(member.scan.name)
        for name, features in baseline_features(member, volume, info.scanners).items():
            if name in baselines and np.isfinite(features).all():
                outcomes[name] = model.decide(name, apply_baseline(baselines[name], features))
        for method, (probabilities, choice) in outcomes.items():
            row = member.scan.columns | {"person": member.person, "model": info.name}
            row |= {"trial": str(info.trial), "method": method, "role": role}
            row |= {"label": member.label, "predicted": info.classes[choice]}
            scores.rows.append(row | {f"p_{c}": p for c, p in zip(info.classes, probabilities, strict=True)})
        if saliency and role == TEST:
            target = info.classes.index(member.label)
            for network, values in saliency_maps(model, volume, covariates, target).items():
                scores.saliency[network, member.label] += values


def _load_baselines(folder: Path, info: ModelInfo) -> dict[str, np.ndarray]:
    baselines = read_arrays(folder / BASELINES)
    sizes = feature_counts(input_shape(info.recipe.input), info.scanners)
    for name, weights in baselines.items():
        shape = (info.recipe.split.folds, len(info.classes), sizes.get(name, 0) + 1)
        if name not in info.decisions or weights.shape != shape:
            raise ModelError(f"In '{folder.name}', {BASELINES} is another model's.")
    return baselines
