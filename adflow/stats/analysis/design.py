"""A model's design matrix, and the contrasts that test its terms."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from formulaic import ModelMatrix, model_matrix
from numpy.typing import ArrayLike

from adflow.errors import DatasetError
from adflow.stats.analysis.formula import Term, Variable, term_name, variables_in
from adflow.stats.analysis.robust import RobustTest
from adflow.stats.analysis.sample import LEAST_PEOPLE, Coding, Sample

_MOST_EXPLAINED = 0.8
"""Of an effect, by the other terms: a variance inflation of 5."""
EVEN_YEARS = 1.0
"""The follow-up at which a rate's error of measurement is about as large as people's true differences."""


@dataclass(frozen=True, eq=False)
class Contrast:
    name: str
    term: Term
    weights: np.ndarray
    """For the columns of the design matrix."""
    between_groups: bool
    """False if a slope is part of it."""


@dataclass(frozen=True, eq=False)
class Design:
    sample: Sample
    terms: list[Term]
    matrix: np.ndarray
    """A row for each of the sample's scans."""
    contrasts: list[Contrast]
    cautions: list[str]
    precision: np.ndarray
    """Each person's weight in the fit."""
    columns: list[int]
    """Those of the whole model that ``matrix`` has."""

    def test(self, weights: np.ndarray) -> RobustTest:
        return RobustTest.of(self.matrix, weights, self.precision)

    def for_rates(self, years: ArrayLike) -> "Design":
        """With less weight for a short follow-up, over which a rate is mostly noise."""
        squares = np.square(years)
        return replace(self, precision=squares / (squares + EVEN_YEARS**2))

    def among(self, has: np.ndarray) -> "Design":
        """Of only some people. Its columns may then follow from each other."""
        codings = {v: replace(coding, values=coding.values[has]) for v, coding in self.sample.codings.items()}
        sample = replace(self.sample, scans=list(itertools.compress(self.sample.scans, has)), codings=codings)
        return replace(self, sample=sample, matrix=self.matrix[has], precision=self.precision[has])

    def can_estimate(self, weights: np.ndarray) -> bool:
        return bool(np.isfinite(_unit_variances(self.matrix, weights[None])).all())

    def mean_row(self, fixed: dict[Variable, float]) -> np.ndarray:
        """The weights of the people's mean prediction, had they all these values."""
        return _mean_row(self.sample, _materialise(self.sample, self.terms), fixed)[self.columns]

    def site(self, contrast: Contrast) -> Variable | None:
        """The site or scanner within which people may be exchanged to test the contrast."""
        codings = self.sample.codings
        sites = [v for v in codings if codings[v].is_site and (v,) in self.terms and v not in contrast.term]
        return max(sites, key=lambda site: len(codings[site].levels)) if sites and contrast.term else None


def build_design(
    sample: Sample, terms: Sequence[Term], tests: Sequence[Term], precision: np.ndarray | None = None
) -> Design:
    """Columns that follow from others are dropped, as when each site has a scanner of its own."""
    terms = [term for term in terms if all(variable in sample.codings for variable in term)]
    whole, contrasts = _with_contrasts(sample, terms, tests)
    kept = independent_columns(whole)
    if len(whole) < len(kept) + LEAST_PEOPLE:
        raise DatasetError(
            f"The model {' + '.join(map(term_name, terms))} needs at least {len(kept) + LEAST_PEOPLE} "
            f"people, and has {len(whole)}."
        )
    cautions = [caution for test in tests if (caution := _check_confounding(sample, terms, test))]
    names = [contrast.name for contrast in contrasts]
    if len(set(names)) < len(names):
        names = [f"{term_name(contrast.term)}: {contrast.name}" for contrast in contrasts]
    contrasts = [
        replace(c, name=name, weights=c.weights[kept]) for c, name in zip(contrasts, names, strict=True)
    ]
    precision = np.ones(len(whole)) if precision is None else precision
    return Design(sample, terms, whole[:, kept], contrasts, cautions, precision, kept)


def design_matrix(sample: Sample, terms: Sequence[Term]) -> np.ndarray:
    """With the intercept first."""
    return np.asarray(_materialise(sample, terms), float)


def independent_columns(matrix: np.ndarray) -> list[int]:
    """The columns that do not follow from those before them."""
    kept, basis = [], np.empty((len(matrix), 0))
    for index, column in enumerate(matrix.T):
        rest = column - basis @ (basis.T @ column)
        if np.linalg.norm(rest) > 1e-7 * np.linalg.norm(column):
            kept.append(index)
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
    return kept


def _frame(sample: Sample, fixed: dict[Variable, float]) -> pd.DataFrame:
    """The variables under names of our own, with those in ``fixed`` at one value for everyone."""
    columns = {}
    for index, (variable, coding) in enumerate(sample.codings.items()):
        values = np.full_like(coding.values, fixed[variable]) if variable in fixed else coding.values
        columns[f"v{index}"] = pd.Categorical(values, range(len(coding.levels))) if coding.levels else values
    return pd.DataFrame(columns, index=range(len(sample.scans)))


def _materialise(sample: Sample, terms: Sequence[Term]) -> ModelMatrix:
    names = {variable: f"v{index}" for index, variable in enumerate(sample.codings)}
    formula = " + ".join(["1", *(":".join(names[variable] for variable in term) for term in terms if term)])
    return model_matrix(formula, _frame(sample, {}), context={})


def _mean_row(sample: Sample, matrix: ModelMatrix, fixed: dict[Variable, float]) -> np.ndarray:
    return np.asarray(matrix.model_spec.get_model_matrix(_frame(sample, fixed), context={}), float).mean(0)


def _with_contrasts(
    sample: Sample, terms: Sequence[Term], tests: Sequence[Term]
) -> tuple[np.ndarray, list[Contrast]]:
    """A contrast is a difference between predictions, averaged over the people.

    So it does not depend on the coding: with ``diagnosis * age``, groups are compared at the mean age.
    """
    matrix, contrasts = _materialise(sample, terms), []
    for test in tests:
        codings = [sample.codings[variable] for variable in test]
        for steps in itertools.product(*map(_steps, codings)):
            weights = np.zeros(matrix.shape[1])
            for corner in itertools.product(*(((to, 1), (start, -1)) for to, start in steps)):
                fixed: dict[Variable, float] = dict(zip(test, (value for value, _ in corner), strict=True))
                weights += math.prod(sign for _, sign in corner) * _mean_row(sample, matrix, fixed)
            between_groups = all(coding.levels for coding in codings)
            contrasts.append(Contrast(_name(test, codings, steps), test, weights, between_groups))
    return np.asarray(matrix, float), contrasts


def _steps(coding: Coding) -> Iterator[tuple[int, int]]:
    """Each pair of levels, the later first, except that AD goes before MCI. For a number, one unit."""
    for first, second in itertools.combinations(range(len(coding.levels) or 2), 2):
        swap = coding.levels and (coding.levels[first], coding.levels[second]) == ("AD", "MCI")
        yield (first, second) if swap else (second, first)


def _name(test: Term, codings: Sequence[Coding], steps: Sequence[tuple[int, int]]) -> str:
    parts = [
        f"{coding.levels[to]} − {coding.levels[start]}" if coding.levels else f"slope of {variable}"
        for variable, coding, (to, start) in zip(test, codings, steps, strict=True)
    ]
    return " × ".join(f"({part})" for part in parts) if len(parts) > 1 else "".join(parts) or "mean rate"


def _variances(sample: Sample, terms: Sequence[Term], test: Term) -> np.ndarray:
    matrix, contrasts = _with_contrasts(sample, terms, [test])
    return _unit_variances(matrix, np.array([contrast.weights for contrast in contrasts]))


def _unit_variances(matrix: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of each row of ``weights``, for noise of variance 1. Infinite for one that cannot be estimated."""
    scale = np.linalg.norm(matrix, axis=0).clip(1e-12)
    matrix, weights = matrix / scale, weights / scale
    per_person = weights @ np.linalg.pinv(matrix, 1e-8)
    missed = np.linalg.norm(per_person @ matrix - weights, axis=1) > 1e-6 * np.linalg.norm(weights, axis=1)
    return np.where(missed, np.inf, (per_person**2).sum(1))


def _check_confounding(sample: Sample, terms: Sequence[Term], test: Term) -> str:
    """Refuse a test that cannot be estimated. Return a caution if the other terms leave little of it."""
    name, own = term_name(test), [term for term in terms if set(term) <= set(test)]
    alone = _variances(sample, own, test)
    if np.isinf(alone).any():
        raise DatasetError(f"'{name}' cannot be estimated: a combination of its groups has too few people.")

    def explained(others: Sequence[Term]) -> float:
        return float(1 - (alone / _variances(sample, [*own, *others], test)).min())

    others = [term for term in terms if term not in own]
    if (share := explained(others)) <= _MOST_EXPLAINED:
        return ""
    shares = {term_name(term): explained([term]) for term in others}
    culprit = max(shares, key=lambda other: shares[other])
    if shares[culprit] < (1 if share == 1 else _MOST_EXPLAINED):
        culprit = f"the other terms ({', '.join(str(v) for v in variables_in(others) if v not in test)})"
    if share == 1:
        raise DatasetError(
            f"The effects of {name} and {culprit} cannot be told apart: one follows from the other. Use "
            "--select to choose people in whom they differ, or --formula to leave that term out."
        )
    return (
        f"The effects of {name} and {culprit} can hardly be told apart: {share:.0%} of the variance of "
        f"{name} is explained by other terms, so a real effect may be missed."
    )
