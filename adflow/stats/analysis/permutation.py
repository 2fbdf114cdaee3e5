"""Corrections for many tests, from permutations that allow for skewed noise and unequal variances.

What the model without the effect leaves unexplained is shuffled (Freedman and Lane; Winkler et al. 2014).
Plain shuffling would give patients the noise of controls. So each person's residuals are first divided by
their size over all measures or voxels, and then take the size of the person whose place they get.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
from tqdm import tqdm

from adflow.imaging.threads import ahead
from adflow.stats.analysis.design import Contrast, Design
from adflow.stats.analysis.options import Analysis
from adflow.stats.analysis.robust import RobustTest

Item = TypeVar("Item")

_AT_ONCE = 100
"""Permutations for one pass over the data. Memory holds a map for each."""
_COLUMNS_AT_ONCE = 512
_TIED = 1 - 1e-4
"""A permutation that changes nothing must tie with the data, although it is fitted in single precision."""


@dataclass(frozen=True, eq=False)
class PermutationTest:
    """Of one contrast, over many columns of values."""

    test: RobustTest
    sizes: np.ndarray
    """Of each person's residuals."""
    sites: np.ndarray | None
    """People change places only within these. None for a mean against zero, for which signs are flipped."""

    @classmethod
    def of(cls, blocks: Iterable[np.ndarray], design: Design, contrast: Contrast) -> Self:
        test = design.test(contrast.weights)
        total, columns = np.zeros(len(design.matrix)), 0
        for block in blocks:
            squares = test.residuals(block) ** 2
            total += squares @ (1 / squares.mean(0).clip(1e-30))
            columns += block.shape[1]
        site = design.site(contrast)
        sites = design.sample.codings[site].values if site else np.zeros(len(total), int)
        # One more column of average size, since with few columns a person's residuals can all be near zero.
        sizes = np.sqrt((total + 1) / (columns + 1))
        return cls(test.moderated(total), sizes, sites if contrast.term else None)

    def permuted_t(self, blocks: Iterable[np.ndarray], random: np.random.Generator, count: int) -> np.ndarray:
        """A row for each of ``count`` permutations.

        The weights are shuffled in place of the values, so that all fits are two matrix products.
        """
        test, (people, terms) = self.test, self.test.basis.shape
        # A residual is smaller than the noise that it stands for, the more so with a high leverage.
        chance, sizes = random.random((count, people)), self.sizes / np.sqrt((1 - test.leverage).clip(0.1))
        if self.sites is None:
            places, factors = np.tile(np.arange(people), (count, 1)), np.sign(chance - 0.5) * sizes
        else:
            places = np.empty((count, people), int)
            places[:, np.argsort(self.sites, kind="stable")] = np.argsort(self.sites + chance)
            factors = sizes[places]
        # With residuals y − Qu, where u = Qᵀy, the variance is a·y² − u·Cᵀy, where C = 2AQ − QQᵀAQ.
        weighted = test.variance_weights[:, None] * test.basis
        crossed = 2 * weighted - test.basis @ (test.basis.T @ weighted)
        linear = np.vstack([test.effect_weights, test.basis.T, crossed.T])[:, places] * factors
        linear = linear.astype(np.float32).reshape(-1, people)
        quadratic = (test.variance_weights[places] * factors**2).astype(np.float32)
        found = []
        for block in blocks:
            noise = self._exchangeable(block)
            for part in np.array_split(noise, 1 + noise.shape[1] // _COLUMNS_AT_ONCE, axis=1):
                sums = (linear @ part).reshape(1 + 2 * terms, count, -1)
                fitted = np.einsum("kpc,kpc->pc", sums[1 : 1 + terms], sums[1 + terms :])
                found.append(sums[0] / np.sqrt((quadratic @ part**2 - fitted).clip(1e-30)))
        return np.hstack(found)

    def _exchangeable(self, values: np.ndarray) -> np.ndarray:
        """The residuals of the model without the effect, at the same size for everyone."""
        test, weights = self.test, self.test.effect_weights
        effect = np.outer(weights / (weights @ weights), weights * test.row_scale @ values)
        return ((test.residuals(values) + effect) / self.sizes[:, None]).astype(np.float32)


def in_batches(
    permute: Callable[[np.random.Generator, int], np.ndarray], analysis: Analysis, threads: int = 1
) -> Iterator[np.ndarray]:
    """``permute(random, count)`` until all permutations are made. The result depends only on the seed."""

    def batch(first: int) -> np.ndarray:
        count = min(_AT_ONCE, analysis.permutations - first)
        return permute(np.random.default_rng([analysis.seed, first]), count)

    return ahead(batch, range(0, analysis.permutations, _AT_ONCE), threads)


def batch_count(analysis: Analysis) -> int:
    return -(-analysis.permutations // _AT_ONCE)


def familywise_p(observed: np.ndarray, batches: Iterable[np.ndarray]) -> np.ndarray:
    """Two-sided, from each permutation's largest statistic. A batch has a row for each permutation."""
    largest = np.sort(np.concatenate([np.abs(batch).max(1) for batch in batches]))
    count = len(largest) + 1
    return (count - np.searchsorted(largest, np.abs(observed) * _TIED)) / count


def false_discovery_p(observed: np.ndarray, batches: Iterable[np.ndarray]) -> np.ndarray:
    """Benjamini and Hochberg's, with the permuted statistics of all columns as the null distribution.

    The batches may hold an even sample of the columns.
    """
    order = np.argsort(np.abs(observed))
    thresholds = (np.abs(observed[order]) * _TIED).astype(np.float32)
    findings = len(order) - np.searchsorted(thresholds, thresholds)
    by_chance, permutations = findings.astype(float), 1
    for batch in batches:
        beyond = batch.size - np.searchsorted(np.sort(np.abs(batch), axis=None), thresholds)
        by_chance += beyond * (len(order) / batch.shape[1])
        permutations += len(batch)
    corrected = np.empty(len(order))
    corrected[order] = np.minimum.accumulate(by_chance / (permutations * findings))
    return corrected


def progress_bar(items: Iterable[Item], what: str, count: int | None = None) -> Iterable[Item]:
    """In a batch job's log, it is drawn only twice a minute."""
    seconds = 0.1 if sys.stderr.isatty() else 30
    return tqdm(items, what, count, leave=False, mininterval=seconds, maxinterval=60, delay=seconds)
