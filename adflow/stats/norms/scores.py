"""Comparing one scan with norms."""

from dataclasses import dataclass, replace
from statistics import NormalDist

from adflow.bids.results import Result
from adflow.cohort.labels import ADULT
from adflow.stats.norms.curves import Expected, Person, expect, voxel_share
from adflow.stats.norms.file import Model, Norms
from adflow.stats.norms.measures import Covariate, Measure
from adflow.stats.norms.people import volumes_digest

OK = "ok"
STATUSES = {
    "failed_qc": "the scan failed quality control",
    "other_method": "the norms were fitted on results of another engine or method revision",
    "under_18": "the person is under 18",
    "missing_site": "the norms need the site",
    "other_site": "the norms have nobody from this site",
    "other_sex": "the norms have nobody of this sex",
    "missing_volume": "a volume is missing or zero",
    "voxel_size": "the voxel size differs from that of the norms, which would bias the result",
    "other_contrast": "the scan's contrast differs from that of the norms, which would bias the result",
    "missing_age": "the person's age is not known",
    "older_than_norms": "the person is older than everyone in the norms",
    "younger_than_norms": "the person is younger than everyone in the norms",
    "missing_sex": "the person's sex is not known",
    "missing_icv": "the intracranial volume is not known",
}
"""Why a measure has no z-score in the tables. The first that applies is given."""


@dataclass(frozen=True)
class Comparison:
    """A measure beside that of the most similar healthy people whom the norms describe."""

    expected: float
    """Their median."""
    z: float
    percentile: float
    percentile_low: float
    """With ``percentile_high``, a 95% interval that reflects how many people the norms have."""
    percentile_high: float
    age: int | None = None
    """Theirs. It differs from the person's if the norms do not cover that."""


@dataclass(frozen=True)
class ScoredMeasure:
    measure: Measure
    value: float | None
    status: str
    comparison: Comparison | None = None
    """Unless the status is ``ok``, it is only approximate, and is left out of the tables."""

    @property
    def is_unusual(self) -> bool:
        """Whether it is among the 5% of healthy values that look most like atrophy."""
        percentile = self.comparison.percentile if self.comparison else 50
        low, high = percentile < 5, percentile > 95
        return {"low": low, "high": high, "either": low or high}[self.measure.atrophy]


def score_scan(norms: Norms, result: Result, person: Person, same_method: bool = True) -> list[ScoredMeasure]:
    """``same_method`` says whether the result has the norms' engine and method revision.

    One of the norms' own controls is compared with the others.
    """
    digest = volumes_digest(result)
    return [_score(norms, measure, result, person, same_method, digest) for measure in norms.measures]


def _score(
    norms: Norms, measure: Measure, result: Result, person: Person, same_method: bool, digest: str
) -> ScoredMeasure:
    value, model = measure.read(result) if result.usable else None, _model(norms, measure, measure.needs)
    reference, needs = norms.reference_of(model), model.covariates
    refusals = {
        "failed_qc": not result.usable,
        "other_method": not same_method,
        "under_18": person.age is not None and person.age < ADULT,
        "missing_site": reference.sites and person.site is None,
        "other_site": reference.sites and person.site not in reference.sites,
        "other_sex": "sex" in needs and person.sex not in (None, *reference.sexes),
        "missing_volume": value is None,
        "voxel_size": voxel_share(norms, measure.name, person.voxel_mm) is None,
        "other_contrast": measure.depends_on_contrast and not reference.has_contrast(person.contrast),
        "missing_age": person.age is None,
    }
    if status := next((status for status, applies in refusals.items() if applies), None):
        return ScoredMeasure(measure, value, status)
    assert value is not None
    youngest, oldest = reference.ages
    doubts = {
        "older_than_norms": (person.age or 0) > oldest,
        "younger_than_norms": (person.age or 0) < youngest,
        "missing_sex": "sex" in needs and person.sex is None,
        "missing_icv": "icv" in needs and not person.icv,
    }
    status = next((status for status, applies in doubts.items() if applies), OK)
    expected = nearest(norms, measure, person)
    if digest in reference.digests:
        expected = expected.without(value)
    return ScoredMeasure(
        measure, value, status, _compare(expected, value, _nearest_age(norms, measure, person))
    )


def ages_covered(norms: Norms, measure: Measure) -> tuple[int, int]:
    return norms.reference_of(_model(norms, measure, measure.needs)).ages


def _nearest_age(norms: Norms, measure: Measure, person: Person) -> int | None:
    youngest, oldest = ages_covered(norms, measure)
    return None if person.age is None else min(max(person.age, youngest), oldest)


def nearest(norms: Norms, measure: Measure, person: Person) -> Expected:
    """At the nearest age that the norms cover, and without the sex or head size if that is not known."""
    age = _nearest_age(norms, measure, person)
    known: tuple[Covariate, ...] = tuple(name for name in measure.needs if getattr(person, name))
    return expect(norms, _model(norms, measure, known), measure.name, replace(person, age=age))


def _model(norms: Norms, measure: Measure, known: tuple[Covariate, ...]) -> Model:
    """The one that uses the most of what is known."""
    usable = [m for m in norms.models if measure.name in m.curves and set(m.covariates) <= set(known)]
    return max(usable, key=lambda model: len(model.covariates))


def _compare(expected: Expected, value: float, age: int | None) -> Comparison:
    z = expected.z(value)
    percentile, low, high = (round(100 * NormalDist().cdf(one), 2) for one in (z, *expected.interval(z)))
    return Comparison(float(f"{expected.value(0):.4g}"), round(z, 2), percentile, low, high, age)
