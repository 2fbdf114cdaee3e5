"""People's scores from networks that did not train on them, which calibration is fitted to."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from adflow.files import read_json
from adflow.models.folder import MODEL
from adflow.models.trained import Trained
from adflow.study.selection import first_scans
from adflow.training.by_age import HeldOut
from adflow.training.cache import Example
from adflow.training.cohort import Member
from adflow.training.experiment import Experiment
from adflow.training.splits import Trial

_LEAST_RANGE = 1e-4
"""Below this range, probabilities count as constant. For estimates it is a share of the target's range."""


def network_scores(experiment: Experiment, trial: Trial, members: Sequence[Member]) -> dict[str, np.ndarray]:
    """Each method's probabilities for the scans that validated it, else NaN.

    With inner folds, a scan's score is the mean of all that held it out: an ensemble's, like a prediction.
    """
    found: dict[str, dict[str, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    for architecture, fold in experiment.networks():
        calibrates = experiment.is_inner(fold) or not trial.inner
        if calibrates:
            for scan, score in read_json(experiment.record(trial, architecture, fold))["validation"].items():
                found[architecture][scan].append(score)
    absent = [[np.nan] * (len(experiment.cohort.classes) or 1)]
    return _methods(
        {
            name: np.array([np.mean(scores.get(member.scan.name, absent), 0) for member in members])
            for name, scores in found.items()
        }
    )


def constant_networks(experiment: Experiment, trial: Trial) -> Iterator[str]:
    """The model's networks that give all of their validation people the same answer."""
    cohort = experiment.cohort
    least = _LEAST_RANGE * (1 if cohort.classes else np.ptp(cohort.targets(cohort.members)))
    for architecture, fold in experiment.networks():
        scores = list(read_json(experiment.record(trial, architecture, fold))["validation"].values())
        if not experiment.is_inner(fold) and len(scores) > 1 and np.ptp(scores, axis=0).max() < least:
            yield f"{architecture} fold {fold}"


def aged_people(
    experiment: Experiment, trial: Trial, model: Trained, others: Sequence[Example]
) -> dict[str, HeldOut]:
    """For each method, the validation people who have an age, and then the healthy of other ages."""
    validated = trial.validated
    own = [m for m in first_scans(experiment.cohort.members) if m.person in validated and m.years is not None]
    people = [*own, *(example.member for example in others)]
    shape = (-1, len(model.networks), len(model.info.classes))
    scores = np.reshape([model.probabilities(e.read().unpack(), e.covariates).mean(1) for e in others], shape)
    outside = _methods(dict(zip(model.networks, scores.swapaxes(0, 1), strict=True)))
    facts = (
        experiment.cohort.targets(people),
        np.array([m.years for m in people]),
        np.arange(len(people)) < len(own),
    )
    return {
        method: HeldOut(np.r_[inside.reshape(-1, shape[-1]), outside[method]], *facts)
        for method, inside in network_scores(experiment, trial, own).items()
    }


def _methods(each: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The model is the mean of its architectures. If there are several, each is also a method."""
    return {MODEL: np.mean(list(each.values()), 0), **(each if len(each) > 1 else {})}
