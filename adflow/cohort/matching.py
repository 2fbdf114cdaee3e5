"""Age- and sex-matched cohorts."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment


def match_groups(
    labels: Sequence[str], ages: Sequence[float], sexes: Sequence[str], years: float, mean_years: float = 0
) -> list[int]:
    """Indices of people in matched sets, each with one person of every class.

    Each person of the smallest class is paired, in every other class, with someone of the same sex
    within ``years``. The pairing has as many pairs as possible, then the least squared age difference.
    If ``mean_years`` is above 0, sets are then dropped until the classes' mean ages differ by no more.
    """
    if not labels:
        return []
    label, age, sex = np.array(labels), np.array(ages), np.array(sexes)
    smallest, *others = (name for name, _ in reversed(Counter(labels).most_common()))
    anchors = np.flatnonzero(label == smallest)
    sets = {int(anchor): [int(anchor)] for anchor in anchors}
    for name in others:
        pool = np.flatnonzero(label == name)
        gap = np.abs(age[anchors, None] - age[pool])
        allowed = (gap <= years) & (sex[anchors, None] == sex[pool])
        rows, columns = linear_sum_assignment(np.where(allowed, (gap / years) ** 2, len(anchors) + 1))
        paired = allowed[rows, columns]
        anchors = anchors[rows[paired]]
        for anchor, partner in zip(anchors, pool[columns[paired]], strict=True):
            sets[int(anchor)].append(int(partner))
    kept = np.array([sets[int(anchor)] for anchor in anchors], int)
    if mean_years:
        kept = _with_close_means(kept, age, mean_years)
    return sorted(kept.ravel().tolist())


def _with_close_means(sets: np.ndarray, age: np.ndarray, years: float) -> np.ndarray:
    """Drop sets (rows) until the classes' (columns') mean ages are within ``years``, the worst first."""
    while len(sets) and np.ptp(means := age[sets].mean(0)) > years:
        oldest_class, youngest_class = sets[:, means.argmax()], sets[:, means.argmin()]
        sets = np.delete(sets, np.argmax(age[oldest_class] - age[youngest_class]), 0)
    return sets
