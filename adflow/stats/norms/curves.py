"""What healthy people measure, given their age, sex, head size and site.

A new person's residual, divided by its standard error of prediction, follows Student's t. Percentiles are
read from that distribution, so that a small sample gives wider limits.
"""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from adflow.stats.norms.file import Model, Norms, Reference
from adflow.stats.norms.measures import NORMED, Covariate, Scale

OLDEST = 89
"""No norms go further, since no greater age may be written to the output folder."""
BEYOND = OLDEST + 1
SAME_SIZE = 1.3
"""Voxel sizes within this ratio count as the same, as do the usual slices of 1 to 1.25 mm."""
_ALIKE_ERROR = 0.5
"""The most that a scanner adds, in the norms' SDs, if its voxels and contrast are like theirs."""
_LEAST_VARIANCE_LEFT = 0.2
"""A control who makes up more of the variance is an outlier, and was not fitted."""
_Z_95 = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Person:
    """What is known of the person at one scan."""

    age: int | None = None
    """In whole years. ``BEYOND`` stands for that age or more."""
    sex: str | None = None
    icv: float | None = None
    site: str | None = None
    voxel_mm: float | None = None
    """A voxel's longest side, since thick slices hide detail however fine each slice is."""
    contrast: float | None = None
    """The brightness of grey matter over that of white matter."""


@dataclass(frozen=True)
class Expected:
    """The distribution of one measure among people like one person, on the measure's scale."""

    scale: Scale
    mean: float
    sd: float
    leverage: float
    """The variance of the estimated mean, as a share of ``sd`` squared."""
    degrees: int

    def z(self, value: float) -> float:
        """The normal score with the same percentile as t, by Wallace's approximation."""
        t = (self.scale.forward(value) - self.mean) / self._error
        return math.copysign(self._factor * math.sqrt(math.log1p(t**2 / self.degrees)), t)

    def value(self, z: float) -> float:
        """The inverse of :meth:`z`."""
        t = math.copysign(math.sqrt(self.degrees * math.expm1((z / self._factor) ** 2)), z)
        return self.scale.back(self.mean + t * self._error)

    def without(self, value: float) -> "Expected":
        """As if the control who has this value had not been fitted, by regression's deletion formulae."""
        free = max(1 - self.leverage, 1 / self.degrees)
        residual = self.scale.forward(value) - self.mean
        left = max(1 - residual**2 / (free * self.degrees * self.sd**2), _LEAST_VARIANCE_LEFT)
        return Expected(
            self.scale,
            mean=self.mean - residual * (1 - free) / free,
            sd=self.sd * math.sqrt(left * self.degrees / (self.degrees - 1)),
            leverage=(1 - free) / free,
            degrees=self.degrees - 1,
        )

    def widened(self, error: float) -> "Expected":
        """With a further, independent error of this standard deviation."""
        sd = math.hypot(self.sd, error)
        return replace(self, sd=sd, leverage=self.leverage * (self.sd / sd) ** 2)

    def interval(self, z: float) -> tuple[float, float]:
        """Where another sample of the same size could have put this z-score, 95 times in 100."""
        half = _Z_95 * math.sqrt(self.leverage + z**2 / (2 * self.degrees))
        return z - half, z + half

    @property
    def _error(self) -> float:
        return self.sd * math.sqrt(1 + self.leverage)

    @property
    def _factor(self) -> float:
        return (8 * self.degrees + 1) / (8 * self.degrees + 3) * math.sqrt(self.degrees)


def design_row(reference: Reference, covariates: tuple[Covariate, ...], person: Person) -> list[float]:
    """A constant, the sites, the age curve, and then the other covariates, which the person must have."""
    row = [1.0, *(float(person.site == site) for site in reference.sites[1:])]
    row += _natural_spline(age_position(reference, person.age), reference)
    if "sex" in covariates:
        row += [float(person.sex == sex) for sex in reference.sexes[1:]]
    if "icv" in covariates:
        assert person.icv and reference.icv_ml
        row.append(math.log(person.icv / reference.icv_ml))
    return row


def age_position(reference: Reference, age: int | None) -> float:
    """From −0.5 at the youngest age to 0.5 at the oldest."""
    youngest, oldest = reference.ages
    return 0.0 if age is None else (age - (youngest + oldest) / 2) / max(oldest - youngest, 1)


def _natural_spline(x: float, reference: Reference) -> list[float]:
    """A basis of the smooth curves that are cubic between the knots, and straight at both ends."""
    *knots, last = (age_position(reference, knot) for knot in reference.knots)
    bends = [max(x - knot, 0) ** 3 / (last - knot) for knot in knots]
    return [x, *(bend - bends[-1] for bend in bends[:-1])] if knots else []


def voxel_share(norms: Norms, measure: str, voxel_mm: float | None) -> float | None:
    """How much of the voxel correction a scan needs, from 0 to 1. None if it cannot be compared."""
    finest, coarsest = norms.reference.voxel_mm
    if voxel_mm is None or voxel_mm > coarsest * SAME_SIZE:
        return None
    effect = norms.voxel_correction and norms.voxel_correction.effects.get(measure)
    if effect and effect.corrected:  # in full up to about 1 mm, and in proportion from there
        return float(np.interp(voxel_mm, (SAME_SIZE, finest), (1, 0)))
    return 0.0 if voxel_mm >= finest / SAME_SIZE else None


def expect(norms: Norms, model: Model, measure: str, person: Person) -> Expected:
    """At the person's own voxel size, so that their volume is used as it was measured."""
    reference, curve = norms.reference_of(model), model.curves[measure]
    row = np.array(design_row(reference, model.covariates, person))
    mean, leverage = float(row @ curve.coefficients), max(float(row @ np.array(model.covariance) @ row), 0)
    position = age_position(reference, person.age)
    sd = curve.sd * math.exp(curve.sd_growth * position + curve.sd_bend * position**2)
    if (correction := norms.voxel_correction) and (share := voxel_share(norms, measure, person.voxel_mm)):
        effect = correction.effects[measure]
        through_icv = curve.coefficients[-1] * correction.icv if "icv" in model.covariates else 0
        mean -= share * (effect.mean - through_icv)
        leverage += (share * effect.sd / sd) ** 2 / correction.people
    expected = Expected(NORMED[measure].scale, mean, sd, leverage, reference.people - len(row))
    is_alike = not voxel_share(norms, measure, person.voxel_mm) and reference.has_contrast(person.contrast)
    error = norms.scanner_errors.get(measure, 0)
    return expected.widened(min(error, _ALIKE_ERROR * sd) if is_alike else error)
