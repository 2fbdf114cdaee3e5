"""Judging a score against healthy people of the same age. Importing this does not import torch."""

from pathlib import Path
from typing import Annotated, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from adflow.bids.names import Scan
from adflow.cohort.labels import publishable_age
from adflow.errors import DatasetError
from adflow.models.decision import Decision, log_odds, softmax
from adflow.models.recipe import Section
from adflow.study.labels import age_and_sex


def told_to_model(
    bids_dir: Path, scan: Scan, labels: Path | None, *, has_covariates: bool
) -> tuple[int | None, str | None]:
    """The age in whole years, and the sex. A faulty table is an error only if it is needed or was named."""
    try:
        age, sex = age_and_sex(bids_dir, scan, labels)
    except DatasetError:
        if has_covariates or labels:
            raise
        return None, None
    return publishable_age(age), sex if has_covariates else None


class AgeCurve(Section):
    """The mean score of healthy people. It is linear between ``ages``, and constant beyond them."""

    ages: Annotated[tuple[float, ...], Field(min_length=1)]
    log_odds: tuple[tuple[float, ...], ...]
    """For each class, its uncalibrated log odds against the first class at each age."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (np.diff(self.ages) <= 0).any() or any(len(row) != len(self.ages) for row in self.log_odds):
            raise ValueError("an age curve needs rising ages, and a value at each")
        return self

    def remove(self, probabilities: np.ndarray, years: ArrayLike) -> np.ndarray:
        """Uncalibrated ``(..., class)`` probabilities, without the part that is usual at that age."""
        usual = np.stack([np.interp(np.asarray(years), self.ages, row) for row in self.log_odds], -1)
        return softmax(log_odds(probabilities) - usual)


class AgeAdjustment(Section):
    curve: AgeCurve
    decision: Decision
    """Fitted on scores from which the curve was removed."""

    def calibrate(self, probabilities: np.ndarray, years: ArrayLike) -> np.ndarray:
        return self.decision.calibrate(self.curve.remove(probabilities, years))


class Decade(Section):
    """Of the people in a decade of age, how many controls and how many cases were predicted to be ill."""

    ages: str
    controls: int
    false_alarms: int
    cases: int
    found: int


class AgeErrors(Section):
    """Measured on held-out people, each with an adjustment that was fitted without them."""

    decades: tuple[Decade, ...]
    trend: tuple[float, float, float] | None
    """The rise of the controls' log odds in a decade, and its 95% interval."""
