"""Intervals and tests. Every one takes the person, not the scan, as the independent unit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special, stats

_TAIL = 0.025
_RESAMPLINGS = 2000
_NOBODY = ""
"""The key of the part of an AUC's variance that belongs to no one person."""
CROSS_VALIDATED = 2
"""The factor on the variance of a score that is pooled over the folds of a cross-validation.

A chance likeness between two people counts twice there: once when each is tested by a model that learned from
the other. The usual variance counts it once. With no true effect, the whole variance is of that kind.
"""

Interval = tuple[float, float, float]
"""An estimate, and the limits of its 95% interval."""
UNDEFINED: Interval = (np.nan, np.nan, np.nan)


@dataclass(frozen=True)
class Auc:
    """An area under the ROC curve with DeLong's (1988) variance, clustered as by Obuchowski (1997)."""

    value: float
    influence: pd.Series
    """Each person's term. The variance is their sum of squares."""
    fewest: int
    """People in the smaller class."""

    def cross_validated(self) -> "Auc":
        """The same area, if its people were also each other's training data."""
        return replace(self, influence=self.influence * np.sqrt(CROSS_VALIDATED))

    @property
    def interval(self) -> Interval:
        """On the logit scale, so that it stays within 0 to 1."""
        if self.fewest < 2:
            return self.value, np.nan, np.nan
        if self.value in (0, 1):
            # The variance is zero, but all that is known is that `fewest` independent pairs are in order.
            return self.value, *_clopper_pearson(self.value, self.fewest)
        error = np.sqrt(self.influence.pow(2).sum()) / (self.value * (1 - self.value))
        low, high = special.expit(special.logit(self.value) + stats.norm.ppf([_TAIL, 1 - _TAIL]) * error)
        return self.value, float(low), float(high)


def auc(scores: ArrayLike, positive: ArrayLike, persons: ArrayLike) -> Auc:
    """The AUC of ``scores`` for telling ``positive`` scans from the rest. NaN if either is absent."""
    scores, positive, persons = np.asarray(scores), np.asarray(positive, bool), np.asarray(persons)
    people = [len(set(persons[side])) for side in (positive, ~positive)]
    if not min(people):
        return Auc(np.nan, pd.Series(dtype=float), 0)
    ranks, terms = stats.rankdata(scores), np.zeros(len(scores))
    for side, count, sign in zip((positive, ~positive), people, (1, -1), strict=True):
        beaten = (ranks[side] - stats.rankdata(scores[side])) / (~side).sum()
        terms[side] = sign * (beaten - beaten.mean()) / side.sum() * np.sqrt(count / max(count - 1, 1))
    # `beaten` is now the share of positives that each negative outscores.
    return Auc(float(1 - beaten.mean()), pd.Series(terms).groupby(persons).sum(), min(people))


def class_auc(probabilities: np.ndarray, targets: np.ndarray, persons: ArrayLike) -> Auc:
    """Of two classes, the second's AUC. Of more, the mean of each class's against the rest."""
    columns = [1] if probabilities.shape[1] == 2 else np.unique(targets).tolist()
    return mean_auc([auc(probabilities[:, column], targets == column, persons) for column in columns])


def mean_auc(areas: Sequence[Auc]) -> Auc:
    """The mean of those areas that exist. They may share all, some or none of their people."""
    if not (known := [area for area in areas if not np.isnan(area.value)]):
        return areas[0]
    influence = pd.concat([area.influence for area in known]).groupby(level=0).sum() / len(known)
    return Auc(float(np.mean([area.value for area in known])), influence, min(area.fewest for area in known))


def auc_within_groups(scores: ArrayLike, positive: ArrayLike, persons: ArrayLike, groups: ArrayLike) -> Auc:
    """The AUC over only those pairs of a positive and a negative scan that share a group.

    DeLong's variance is far too small in a group whose classes do not overlap, or that has one person in a
    class. Such a group gets the variance that its size implies.
    """
    scores, positive, persons = np.asarray(scores), np.asarray(positive, bool), np.asarray(persons)
    areas, pairs, people = [], [], []
    for inside in (np.asarray(groups) == group for group in np.unique(groups)):
        positives, negatives = persons[inside & positive], persons[inside & ~positive]
        if len(positives) and len(negatives):
            areas.append(auc(scores[inside], positive[inside], persons[inside]))
            pairs.append(len(positives) * len(negatives))
            people.append((len(set(positives)), len(set(negatives))))
    if not areas:
        return Auc(np.nan, pd.Series(dtype=float), 0)
    value = float(np.average([area.value for area in areas], weights=pairs))
    terms, implied = [], 0.0
    for area, sizes, weight in zip(areas, people, np.divide(pairs, sum(pairs)), strict=True):
        if area.fewest > 1 and 0 < area.value < 1:
            terms.append(area.influence * weight)
        else:
            implied += weight**2 * _variance_from_sizes(value, *sizes)
    influence = pd.concat([*terms, pd.Series({_NOBODY: np.sqrt(implied)})]).groupby(level=0).sum()
    return Auc(value, influence, sum(area.fewest for area in areas))


def _variance_from_sizes(area: float, positives: int, negatives: int) -> float:
    """Hanley and McNeil's (1982), in the form that treats both classes alike (Newcombe 2006)."""
    others = (positives + negatives) / 2 - 1
    shared = (1 - area) / (2 - area) + area / (1 + area)
    return area * (1 - area) * (1 + others * shared) / (positives * negatives)


def errors(estimates: ArrayLike, truth: ArrayLike, persons: ArrayLike) -> dict[str, Interval]:
    """The mean absolute error, its root mean square and R², with percentile intervals from a bootstrap."""
    truth = np.asarray(truth, float)
    misses, centred = np.asarray(estimates, float) - truth, truth - truth.mean()
    size, square, total, spread = _resampled_means([abs(misses), misses**2, centred, centred**2], persons)
    variance = np.where(spread - total**2 > 1e-12, spread - total**2, np.nan)
    return {
        "mae": _percentiles(size),
        "rmse": _percentiles(square**0.5),
        "r2": _percentiles(1 - square / variance),
    }


def mean_interval(values: ArrayLike, persons: ArrayLike) -> Interval:
    """The mean, with a percentile interval from a bootstrap."""
    return _percentiles(_resampled_means([values], persons)[0])


def interval_columns(intervals: Mapping[str, Interval]) -> dict[str, float]:
    """The cells of a table: ``auc``, ``auc_low`` and ``auc_high`` from ``auc``."""
    return {
        name + suffix: value
        for name, interval in intervals.items()
        for suffix, value in zip(("", "_low", "_high"), interval, strict=True)
    }


def _resampled_means(columns: Sequence[ArrayLike], persons: ArrayLike) -> np.ndarray:
    """Each column's mean, and then its mean in each resampling of the people."""
    _, person = np.unique(np.asarray(persons), return_inverse=True)
    sums, scans = np.array([np.bincount(person, np.asarray(c)) for c in columns]), np.bincount(person)
    draws = np.random.default_rng(0).multinomial(
        len(scans), np.full(len(scans), 1 / len(scans)), _RESAMPLINGS
    )
    counts = np.r_[np.ones((1, len(scans))), draws if len(scans) > 1 else draws[:0]]
    return sums @ counts.T / (counts @ scans)


def _percentiles(values: np.ndarray) -> Interval:
    draws = values[1:][np.isfinite(values[1:])]
    low, high = np.quantile(draws, [_TAIL, 1 - _TAIL]) if draws.size else (np.nan, np.nan)
    return float(values[0]), float(low), float(high)


def delong_test(first: Auc, second: Auc) -> tuple[float, float]:
    """z and the two-sided p for a difference. The two may share all, some or none of their people."""
    error = np.sqrt(first.influence.sub(second.influence, fill_value=0).pow(2).sum())
    if min(first.fewest, second.fewest) < 2 or error < 1e-12:
        return np.nan, np.nan
    z = (first.value - second.value) / error
    return float(z), float(2 * stats.norm.sf(abs(z)))


def proportion(hits: ArrayLike, persons: ArrayLike, inflation: float = 1) -> Interval:
    """Clopper and Pearson's exact interval; for repeated scans, on the effective sample size.

    That size is the number of scans over the design effect (Korn and Graubard 1998), and over
    ``inflation``.
    """
    hits = np.asarray(hits, float)
    if not hits.size:
        return UNDEFINED
    share = float(hits.mean())
    by_person = pd.Series(hits - share).groupby(np.asarray(persons)).sum()
    if share in (0, 1):
        return share, *_clopper_pearson(share, len(by_person) / inflation)
    effect = by_person.pow(2).sum() / np.square(hits - share).sum()
    return share, *_clopper_pearson(share, len(hits) / max(effect, 1) / inflation)


def t_test(
    first: Sequence[float], second: Sequence[float], *, paired: bool = False, equal_variances: bool = True
) -> tuple[float, float]:
    """Student's, Welch's or the paired t, and its two-sided p. NaN if nothing varies."""
    if min(len(first), len(second)) < 2:
        return np.nan, np.nan
    if (np.ptp(np.subtract(first, second)) if paired else np.ptp(first) + np.ptp(second)) < 1e-12:
        return np.nan, np.nan
    if paired:
        result = stats.ttest_rel(first, second)
    else:
        moments = [
            value for side in (first, second) for value in (np.mean(side), np.std(side, ddof=1), len(side))
        ]
        result = stats.ttest_ind_from_stats(*moments, equal_var=equal_variances)
    return float(result.statistic), float(result.pvalue)


def _clopper_pearson(share: float, size: float) -> tuple[float, float]:
    hits = share * size
    low = stats.beta.ppf(_TAIL, hits, size - hits + 1) if share > 0 else 0
    high = stats.beta.ppf(1 - _TAIL, hits + 1, size - hits) if share < 1 else 1
    return float(low), float(high)
