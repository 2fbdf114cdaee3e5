"""Least squares with standard errors that do not assume that everyone varies alike.

The errors are HC2, with Bell and McCaffrey's degrees of freedom (Imbens and Kolesár 2016). For two groups
without covariates, that is Welch's standard error. Rows are people, and columns are measures or voxels.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg

_POOLED_SHARE = 1 / 3
"""Without it, 20 patients against 63 lose a sixth of the power. With a half, a few noisy regions gave 8%
false findings."""


@dataclass(frozen=True, eq=False)
class RobustTest:
    """Of one contrast. The effect is a weighted sum of the values, and its variance of squared residuals."""

    row_scale: np.ndarray
    """The square root of each person's weight. All other fields are for rows multiplied by it."""
    basis: np.ndarray
    """Orthonormal columns that span the design."""
    effect_weights: np.ndarray
    variance_weights: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray, contrast: np.ndarray, precision: np.ndarray) -> Self:
        """``precision`` is each person's weight in the fit."""
        row_scale = np.sqrt(precision / precision.mean())
        lengths = np.linalg.norm(matrix, axis=0).clip(1e-12)
        scaled = row_scale[:, None] * matrix / lengths
        basis, effect = linalg.orth(scaled, 1e-8), contrast / lengths @ np.linalg.pinv(scaled, 1e-8)
        free = 1 - (basis**2).sum(1)
        # Someone whom the model fits exactly has no residual, and gets the variance of all the others.
        has_residual = free > 1e-8
        own = np.divide(effect**2, free, out=np.zeros_like(free), where=has_residual)
        return cls(row_scale, basis, effect, own + (effect[~has_residual] ** 2).sum() / free.sum())

    @property
    def leverage(self) -> np.ndarray:
        return (self.basis**2).sum(1)

    @property
    def residual_degrees(self) -> int:
        return self.basis.shape[0] - self.basis.shape[1]

    @property
    def degrees(self) -> float:
        """Satterthwaite's, for the estimated variance of the effect."""
        weights, leverage = self.variance_weights, self.leverage
        squares = weights**2 @ (1 - 2 * leverage) + ((self.basis.T * weights @ self.basis) ** 2).sum()
        return float((weights @ (1 - leverage)) ** 2 / squares)

    def residuals(self, values: np.ndarray) -> np.ndarray:
        scaled = self.row_scale[:, None] * values
        return scaled - self.basis @ (self.basis.T @ scaled)

    def estimate(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each column's effect, and its standard error."""
        variances = self.variance_weights @ self.residuals(values) ** 2
        return self.effect_weights * self.row_scale @ values, np.sqrt(variances.clip(1e-30))

    def t(self, values: np.ndarray) -> np.ndarray:
        return np.divide(*self.estimate(values))

    def moderated(self, person_variances: np.ndarray) -> Self:
        """With a steadier variance, part of which takes the people's relative noise as known."""
        pooled = self.variance_weights @ person_variances / person_variances.sum()
        weights = (1 - _POOLED_SHARE) * self.variance_weights + _POOLED_SHARE * pooled
        return replace(self, variance_weights=weights)
