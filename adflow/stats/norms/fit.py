"""Fitting norms to healthy people, and measuring what the voxel size does to them."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from adflow import __version__
from adflow.bids.results import ICV, Result
from adflow.cohort.labels import ADULT
from adflow.errors import DatasetError
from adflow.stats.norms.curves import OLDEST, Person, age_position, design_row
from adflow.stats.norms.file import Curve, Model, Norms, Reference, VoxelCorrection, VoxelEffect
from adflow.stats.norms.measures import MEASURES, Covariate, Measure
from adflow.stats.norms.people import volumes_digest

LEAST_PEOPLE = 20
_PEOPLE_A_TERM = 3
_YEARS_A_PIECE, _PEOPLE_A_PIECE, _MOST_PIECES = 10, 30, 4
"""The age curve bends only as often as the ages and the people can show."""
_GROWTH_PRIOR_SD = 0.5
"""Before the data are seen, the spread is unlikely to change more than threefold over the ages."""
_CONTRAST_MARGIN = 0.05
"""Added to three standard deviations of the controls' contrast, since age and disease change it a little."""
_ALIKE = 0.1
"""Two scans of a control count as alike if their volumes differ by less than this share."""
MOST_VOXEL_NOISE = math.sqrt(1.2**2 - 1)
"""In standard deviations of the norms. More would widen the spread of healthy people's z beyond 1.2."""


@dataclass(frozen=True)
class Control:
    person: Person
    result: Result
    all_results: Sequence[Result] = ()
    """Of the person's scans. Only ``result`` is fitted."""

    @property
    def digests(self) -> Iterator[str]:
        """Of the fitted scan, and of the others that are so like it that the fit flatters them too."""
        for result in (self.result, *self.all_results):
            ratios = [
                (result.volume(n) or 0) / (self.result.volume(n) or 1) for n in ("hippocampus", "brain")
            ]
            if all(abs(ratio - 1) < _ALIKE for ratio in ratios):
                yield volumes_digest(result)


def fit_norms(
    controls: Sequence[Control],
    *,
    name: str,
    engine: str,
    revision: int,
    site_column: str | None = None,
    age_step: int = 5,
) -> Norms:
    """Every control needs an age and all measures. Sex and head size are used if all have them.

    The ages covered are widened to multiples of ``age_step``, so that they reveal nobody's age.
    """
    reference = _reference(controls, site_column, age_step)
    return Norms(
        adflow_version=__version__,
        name=name,
        description="{} controls between {} and {} years of age.".format(len(controls), *reference.ages),
        engine=engine,
        revision=revision,
        reference=reference,
        models=_fit_models(controls, reference, MEASURES),
    )


def with_measures(norms: Norms, controls: Sequence[Control], measures: Mapping[str, Measure]) -> Norms:
    """The norms with curves for further measures, which these of their controls have."""
    reference = _reference(controls, norms.reference.site_column)
    models = (
        m.model_copy(update={"reference": reference}) for m in _fit_models(controls, reference, measures)
    )
    return norms.model_copy(update={"models": (*norms.models, *models)})


def covariate_choices(reference: Reference) -> list[tuple[Covariate, ...]]:
    """Each choice gets its own model, for people of whom only that is known."""
    optional: list[Covariate] = []
    if reference.sexes:
        optional.append("sex")
    if reference.icv_ml:
        optional.append("icv")
    return [("age", *some) for count in (2, 1, 0) for some in itertools.combinations(optional, count)]


def scaled_values(controls: Sequence[Control], measure: Measure) -> np.ndarray:
    return np.array([measure.scale.forward(measure.read(control.result) or 0.0) for control in controls])


def _reference(controls: Sequence[Control], site_column: str | None, age_step: int = 5) -> Reference:
    reference = describe_people([control.person for control in controls], site_column, age_step)
    return reference.model_copy(update={"digests": frozenset(d for c in controls for d in c.digests)})


def _fit_models(
    controls: Sequence[Control], reference: Reference, measures: Mapping[str, Measure]
) -> tuple[Model, ...]:
    models = []
    for covariates in covariate_choices(reference):
        if suited := [measure for measure in measures.values() if set(covariates) <= set(measure.needs)]:
            models.append(_fit_model(controls, reference, covariates, suited))
    return tuple(models)


def describe_people(people: Sequence[Person], site_column: str | None = None, age_step: int = 5) -> Reference:
    ages = [person.age for person in people if person.age is not None]
    youngest = max(age_step * math.floor(min(ages) / age_step), ADULT)
    oldest = min(age_step * math.ceil(max(ages) / age_step), OLDEST)
    pieces = min((max(ages) - min(ages)) // _YEARS_A_PIECE, len(people) // _PEOPLE_A_PIECE, _MOST_PIECES)
    inner = [round(np.quantile(ages, piece / pieces)) for piece in range(1, pieces)]
    knots = {youngest, oldest, *(age for age in inner if min(ages) < age < max(ages))}
    icv, voxels = [person.icv or 0 for person in people], [person.voxel_mm or 0 for person in people]
    sexes = {person.sex or "" for person in people}
    return Reference(
        people=len(people),
        ages=(youngest, oldest),
        knots=tuple(sorted(knots)) if len(set(ages)) > 1 else (oldest,),
        sexes=tuple(sorted(sexes)) if all(sexes) else (),
        icv_ml=round(math.exp(np.log(icv).mean())) if all(icv) else None,
        site_column=site_column,
        sites=tuple(sorted({person.site for person in people if person.site})),
        voxel_mm=(round(min(voxels), 2), round(max(voxels), 2)),
        contrast=_contrast_limits([person.contrast for person in people if person.contrast]),
    )


def _contrast_limits(contrasts: Sequence[float]) -> tuple[float, float] | None:
    if not contrasts:
        return None
    mean, reach = float(np.mean(contrasts)), 3 * float(np.std(contrasts)) + _CONTRAST_MARGIN
    return round(mean - reach, 2), round(mean + reach, 2)


def _fit_model(
    controls: Sequence[Control],
    reference: Reference,
    covariates: tuple[Covariate, ...],
    measures: Sequence[Measure],
) -> Model:
    """By least squares."""
    design = np.array([design_row(reference, covariates, control.person) for control in controls])
    people, terms = design.shape
    if people < _PEOPLE_A_TERM * terms or np.linalg.matrix_rank(design) < terms:
        raise DatasetError(
            f"With these {people} people, the effects of {', '.join(covariates)} and site cannot be "
            "separated. "
            "Use more people, or fewer sites."
        )
    covariance = np.linalg.inv(design.T @ design)
    leverage = np.einsum("ij,jk,ik->i", design, covariance, design)
    position = np.array([age_position(reference, control.person.age) for control in controls])
    curves = {}
    for measure in measures:
        name, values = measure.name, scaled_values(controls, measure)
        coefficients = covariance @ design.T @ values
        squares = (values - design @ coefficients) ** 2 / np.maximum(1 - leverage, 1e-6)
        if squares.mean() < 1e-12:
            raise DatasetError(f"All {people} people have the same {name}. Are the scans copies?")
        growth = spread_growth(squares, position)
        sd = math.sqrt(np.mean(squares * np.exp(-2 * growth * position)))
        curves[name] = Curve(coefficients=rounded(coefficients), sd=round(sd, 6), sd_growth=round(growth, 3))
    return Model(covariates=covariates, covariance=tuple(map(rounded, covariance)), curves=curves)


def spread_growth(squares: np.ndarray, position: np.ndarray) -> float:
    """The most probable slope of the residuals' log standard deviation on age, under a normal prior."""
    slopes = np.linspace(-2, 2, 401)
    variances = np.exp(-2 * np.outer(slopes, position - position.mean())) @ squares
    return float(slopes[np.argmin(len(squares) * np.log(variances) + (slopes / _GROWTH_PRIOR_SD) ** 2)])


def rounded(numbers: np.ndarray) -> tuple[float, ...]:
    return tuple(float(f"{number:.6g}") for number in numbers)


def measure_voxel_effect(norms: Norms, pairs: Sequence[tuple[Result, Result]]) -> VoxelCorrection:
    """From people's results at 1 mm, and from the same scans reduced to the norms' voxel size.

    A measure is corrected if what is left after the correction is small beside the norms' own spread.
    """
    icv = [
        math.log(coarse_ml / fine_ml)
        for fine, coarse in pairs
        if (fine_ml := fine.measures.get(ICV)) and (coarse_ml := coarse.measures.get(ICV))
    ]
    effects = {}
    for name, measure in MEASURES.items():
        values = [(measure.read(fine), measure.read(coarse)) for fine, coarse in pairs]
        forward = measure.scale.forward
        changes = [forward(b) - forward(a) for a, b in values if a is not None and b is not None]
        spread = next(model.curves[name].sd for model in norms.models if name in model.curves)
        sd = float(np.std(changes, ddof=1))
        corrected = sd * math.sqrt(1 + 1 / len(changes)) <= MOST_VOXEL_NOISE * spread
        effects[name] = VoxelEffect(
            mean=round(float(np.mean(changes)), 5), sd=round(sd, 5), corrected=corrected
        )
    return VoxelCorrection(people=len(pairs), icv=round(float(np.mean(icv or [0])), 5), effects=effects)
