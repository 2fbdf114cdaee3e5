"""Fitting a model's adjustment for age, and measuring how its errors depend on age."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import logit

from adflow.models.age import AgeAdjustment, AgeErrors, Decade
from adflow.models.decision import FLOOR
from adflow.stats.inference import UNDEFINED, Interval, proportion
from adflow.training.calibration import fit_age_curve, fit_decision

FEWEST = 10
"""Validation people with an age, of each class, that an adjustment needs."""
_PARTS = 5


class HeldOut(NamedTuple):
    """A row for each person, scored by networks that did not train on them."""

    probabilities: np.ndarray
    targets: np.ndarray
    years: np.ndarray
    in_cohort: np.ndarray
    """The others are healthy people of other ages. They shape the curve, and not the calibration."""

    def of(self, rows: np.ndarray) -> "HeldOut":
        return HeldOut(*(column[rows] for column in self))


def fit_adjustment(people: HeldOut, control: int, threshold: float | None) -> AgeAdjustment:
    healthy, cohort = people.of(people.targets == control), people.of(people.in_cohort)
    curve = fit_age_curve(healthy.probabilities, healthy.years)
    decision = fit_decision(curve.remove(cohort.probabilities, cohort.years), cohort.targets, threshold)
    return AgeAdjustment(curve=curve, decision=decision)


def cross_fitted(people: HeldOut, control: int, threshold: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Each person's adjusted probabilities and class, from an adjustment that was fitted without them."""
    parts = np.empty(len(people.years), int)
    parts[np.lexsort((people.years, people.targets, people.in_cohort))] = np.arange(len(parts)) % _PARTS
    calibrated, choices = np.empty_like(people.probabilities), np.empty_like(people.targets)
    for part in range(_PARTS):
        rows = parts == part
        adjustment = fit_adjustment(people.of(~rows), control, threshold)
        calibrated[rows] = adjustment.calibrate(people.probabilities[rows], people.years[rows])
        choices[rows] = adjustment.decision.choose(calibrated[rows])
    return calibrated, choices


def age_errors(people: HeldOut, control: int, threshold: float | None, least_age: int = 0) -> AgeErrors:
    """For the card, from the age at which the model gives a class.

    The trend leaves out the healthy of other ages, who could hide one in the cohort.
    """
    calibrated, choices = cross_fitted(people, control, threshold)
    columns = {"years": people.years, "ill": people.targets != control, "called": choices != control}
    scans = pd.DataFrame(columns).assign(person=range(len(choices)), p_ill=1 - calibrated[:, control])
    rows = decade_rows(scans[scans["years"] >= least_age])
    decades = (Decade(**{name: row[name] for name in Decade.model_fields}) for row in rows)
    trend = age_trend(scans[people.in_cohort & ~scans["ill"]])
    return AgeErrors(decades=tuple(decades), trend=trend if np.isfinite(trend).all() else None)


def decade_rows(scans: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """False alarms and sensitivity in each decade of age.

    ``scans`` has ``person``, ``years``, ``ill`` and ``called``, where every class but the controls is ill.
    """
    for decade, frame in scans.groupby(scans["years"] // 10):
        row: dict[str, Any] = {"ages": f"{decade:.0f}0-{decade:.0f}9"}
        for ill, (people, hits, rate) in enumerate(
            (("controls", "false_alarms", "false_alarm_rate"), ("cases", "found", "sensitivity"))
        ):
            side = frame[frame["ill"] == bool(ill)]
            row |= {people: len(side), hits: int(side["called"].sum())}
            names = (rate, f"{rate}_low", f"{rate}_high")
            row |= dict(zip(names, proportion(side["called"], side["person"]), strict=True))
        yield row


def age_trend(controls: pd.DataFrame) -> Interval:
    """How much the log odds of being ill rise in a decade, from ``person``, ``years`` and ``p_ill``."""
    scored = controls.assign(score=logit(controls["p_ill"].clip(FLOOR, 1 - FLOOR)))
    people = scored.groupby("person")[["years", "score"]].mean()
    if len(people) < 3 or people["years"].nunique() < 2:
        return UNDEFINED
    line = stats.linregress(people["years"] / 10, people["score"])
    margin = stats.t.ppf(0.975, len(people) - 2) * np.nan_to_num(line.stderr)
    return float(line.slope), float(line.slope - margin), float(line.slope + margin)
