"""The file of a set of norms. It holds fitted coefficients, and no person's row."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_serializer, model_validator

from adflow.data import DATA_DIR
from adflow.errors import ModelError
from adflow.files import write_json
from adflow.models.recipe import Section, why_unreadable
from adflow.stats.norms.measures import MEASURES, NORMED, Covariate, Measure

BUNDLED = "ixi"
"""The norms that are used when none are named."""
NORMS_DIR = DATA_DIR / "norms"
_MOST_BYTES = 2**23
OWN_CONTROLS = (
    "Someone who has a study's volumes, and also norms or z-scores from its own controls, can work out who "
    "the controls are. So the z-scores go into the private folder. Do not share this file together with "
    "OUT_DIR."
)
"""The controls' residuals sum to zero against every covariate, which is linear in who is a control."""


class Curve(Section):
    """One measure's mean and spread, on its scale."""

    coefficients: tuple[float, ...]
    sd: PositiveFloat
    """Of the residuals, in the middle of the age range."""
    sd_growth: Annotated[float, Field(ge=-5, le=5)]
    """The change in the logarithm of ``sd`` from the youngest age to the oldest."""
    sd_bend: Annotated[float, Field(ge=-20, le=20)] = 0
    """The same for the square of the age's position."""


class VoxelEffect(Section):
    """A measure at the norms' voxel size minus the same at 1 mm, on its scale."""

    mean: float
    sd: float
    """Between people."""
    corrected: bool
    """False if people differ too much for one correction. The measure is then withheld."""


class VoxelCorrection(Section):
    people: Annotated[int, Field(ge=2)]
    icv: float
    """The mean effect on the logarithm of the intracranial volume."""
    effects: dict[str, VoxelEffect]


class Reference(Section):
    """Who the norms were fitted on."""

    people: int
    ages: tuple[int, int]
    knots: tuple[int, ...]
    """The ages at which the pieces of the age curve meet, with its two ends."""
    sexes: tuple[str, ...]
    """Empty if they were not known."""
    icv_ml: PositiveFloat | None
    """The geometric mean."""
    site_column: str | None
    sites: tuple[str, ...]
    voxel_mm: tuple[PositiveFloat, PositiveFloat]
    contrast: tuple[float, float] | None = None
    """The range of GM-to-WM contrast in which a scan counts as comparable with the controls."""
    digests: frozenset[str] = frozenset()
    """Of the volumes in the controls' scans, by which a control is known when they are scored."""

    @field_serializer("digests")
    def _in_order(self, digests: frozenset[str]) -> list[str]:
        return sorted(digests)

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if not self.knots or list(self.knots) != sorted(set(self.knots)):
            raise ValueError("the knots must rise")
        if self.ages[0] > self.ages[1]:
            raise ValueError("the ages must rise")
        return self

    def has_contrast(self, contrast: float | None) -> bool:
        """True also where either is unknown."""
        return not (contrast and self.contrast) or self.contrast[0] <= contrast <= self.contrast[1]

    def terms(self, covariates: tuple[Covariate, ...]) -> int:
        """How many coefficients a curve has."""
        counts = {"age": len(self.knots) - 1, "sex": len(self.sexes) - 1, "icv": 1}
        return max(len(self.sites), 1) + sum(counts[name] for name in covariates)


class Model(Section):
    """The curves that were fitted with one choice of covariates."""

    covariates: tuple[Covariate, ...]
    covariance: tuple[tuple[float, ...], ...]
    """Of the coefficients, in units of the residuals' variance."""
    curves: dict[str, Curve]
    reference: Reference | None = None
    """Only if it differs from that of the norms, as when some controls lack a thickness."""


class Norms(Section):
    format_version: Literal[1] = 1
    adflow_version: str
    name: Annotated[str, Field(min_length=1)]
    description: str
    """Who the people are, and the limits that follow."""
    credit: str = ""
    """For the methods text."""
    study: str | None = None
    """The name of the dataset that a user's controls belong to."""
    label_pattern: str = ""
    """How all participant labels in that dataset begin, with ``#`` for a digit. It names nobody.

    Files of 0.3.0 have none, so any label may be a control's.
    """
    engine: str
    revision: int
    """Of the method that measured the volumes."""
    reference: Reference
    voxel_correction: VoxelCorrection | None = None
    scanner_errors: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """For each measure, on its scale: the standard deviation that another scanner adds."""
    models: tuple[Model, ...]

    @property
    def measures(self) -> list[Measure]:
        fitted = {name for model in self.models for name in model.curves}
        return [measure for name, measure in NORMED.items() if name in fitted]

    def reference_of(self, model: Model) -> Reference:
        return model.reference or self.reference

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        fitted = {(name, model.covariates) for model in self.models for name in model.curves}
        if any((name, ("age",)) not in fitted for name in {*MEASURES, *(m.name for m in self.measures)}):
            raise ValueError("a measure lacks its curve")
        for model in self.models:
            reference = self.reference_of(model)
            terms = reference.terms(model.covariates)
            rows = (model.covariance, *model.covariance, *(c.coefficients for c in model.curves.values()))
            if {len(row) for row in rows} != {terms} or reference.people <= terms:
                raise ValueError("the number of coefficients does not fit the covariates and the people")
            if "age" not in model.covariates:
                raise ValueError("a model has no age curve")
            if "icv" in model.covariates and not reference.icv_ml:
                raise ValueError("the mean intracranial volume is missing")
        return self


def resolve_norms(name_or_file: str | Path) -> Path:
    """The file of bundled norms, or of the user's own, once it is known to be usable."""
    bundled = {file.stem: file for file in sorted(NORMS_DIR.glob("*.json"))}
    file = bundled.get(str(name_or_file), Path(name_or_file))
    if not file.is_file():
        raise ModelError(f"The norms '{file.name}' are neither a file nor one of: {', '.join(bundled)}.")
    read_norms(file)
    return file.resolve()


def read_norms(file: Path) -> Norms:
    try:
        if file.stat().st_size > _MOST_BYTES:
            raise ValueError("it is too large")
        return _parsed(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        cause = why_unreadable(error)
        raise ModelError(f"'{file.name}' is not a file that `adflow-model norms` wrote: {cause}.") from None


@lru_cache(maxsize=4)
def _parsed(content: bytes) -> Norms:
    """Planning each scan asks for the norms, and parsing them took a fifth of a rerun."""
    return Norms.model_validate(json.loads(content))


def write_norms(file: Path, norms: Norms) -> Path:
    """Only earlier norms are replaced."""
    if file.exists():
        try:
            read_norms(file)
        except ModelError:
            raise ModelError(f"'{file.name}' exists and does not hold norms. Name another file.") from None
    return write_json(file, norms.model_dump(mode="json"))
