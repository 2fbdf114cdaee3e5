"""The opening of a participant's report: their measures beside the norms, for ``templates/norms.html``."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from adflow.bids import names
from adflow.bids.results import Result
from adflow.files import read_json
from adflow.reports.scatter import Y_SPAN, Axis, axis
from adflow.stats.norms.centiles import Centiles, CentilesFile, NormsFacts, PersonFacts
from adflow.stats.norms.measures import MEASURES, NORMED, Measure
from adflow.stats.norms.scores import OK, STATUSES, ScoredMeasure

_THICKNESS_SHOWN = ("cortex_thickness", "ad_signature_thickness", "entorhinal_thickness")
_SHOWN = {*MEASURES, *(side + name for name in _THICKNESS_SHOWN for side in ("", "left_", "right_"))}
_X_SPAN = (42, 322)
"""It leaves room for the centiles' names."""


@dataclass(frozen=True)
class ScanNorms:
    result: Result
    about: NormsFacts
    person: PersonFacts
    scores: dict[str, ScoredMeasure]
    centiles: dict[str, Centiles]

    @property
    def rows(self) -> list[list[ScoredMeasure]]:
        """For each structure with a comparison: both sides together, then left and right if it has sides."""
        by_title: dict[str, list[ScoredMeasure]] = {}
        for score in self.scores.values():
            by_title.setdefault(score.measure.title, []).append(score)
        return [row for row in by_title.values() if any(score.comparison for score in row)]

    @property
    def withheld(self) -> dict[str, list[str]]:
        """The structures without any comparison, by their status."""
        shown, reasons = {row[0].measure.title for row in self.rows}, dict[str, list[str]]()
        for score in self.scores.values():
            if not score.measure.side and score.measure.title not in shown:
                reasons.setdefault(score.status, []).append(score.measure.title.lower())
        return reasons

    def age_compared(self, score: ScoredMeasure) -> int:
        if score.comparison and score.comparison.age:
            return score.comparison.age
        youngest, oldest = self.about.ages  # Up to 0.3.0, all measures had these ages.
        return min(max(self.person.age or youngest, youngest), oldest)

    @property
    def beyond(self) -> dict[int, list[str]]:
        """The structures whose norms end before the person's age, by the age at which they do."""
        ends: dict[int, list[str]] = {}
        for score, *_ in self.rows:
            if score.status == "older_than_norms":
                ends.setdefault(self.age_compared(score), []).append(score.measure.title.lower())
        return ends

    def why(self, status: str) -> str:
        return STATUSES.get(status, status)

    @property
    def doubts(self) -> set[str]:
        """The statuses of approximate comparisons, such as that of a person older than the norms."""
        return {score.status for score in self.scores.values() if score.comparison} - {OK}


@dataclass(frozen=True)
class Chart:
    """Each text is the data of an SVG path."""

    title: str
    x: Axis
    y: Axis
    band: str
    uncertainty: str
    lines: dict[str, tuple[str, float]]
    """By the centile's name, its path and the height at which it ends."""
    beyond: str
    """The lines continued horizontally, as far as a visit at an age that the norms do not cover."""
    visits: list[tuple[float, float, str]]
    ageless: list[tuple[float, str]]
    """The heights of visits without an age."""


@dataclass(frozen=True)
class Opening:
    shown: ScanNorms
    """The usable scan with the most comparisons. Of several, the latest."""
    others: list[ScanNorms]
    charts: list[Chart]


def read_opening(out_dir: Path, results: Iterable[Result]) -> Opening | None:
    """``results`` are one person's, in the order of the visits. None if none has norms."""
    found = [norms for result in results if result.processed and (norms := _read(out_dir, result))]
    if not found:
        return None
    shown = max(reversed(found), key=lambda n: (n.result.usable, len(n.rows), len(n.centiles)))
    alike = [norms for norms in found if norms.about == shown.about]
    charts = [_chart(NORMED[name], shown, alike) for name in shown.centiles]
    return Opening(shown, [norms for norms in found if norms is not shown], charts)


def _read(out_dir: Path, result: Result) -> ScanNorms | None:
    """None if the scan's norms are missing, unfinished or damaged."""
    folder = result.norms_folder(out_dir)
    if not result.scan.path(folder, names.NORMS).exists():  # It is published last.
        return None
    try:
        stored = CentilesFile.model_validate(read_json(result.scan.path(folder, names.CENTILES)))
    except (OSError, ValueError):
        return None
    scores = {
        name: ScoredMeasure(NORMED[name], score.value, score.status, score.nearest)
        for name, score in stored.scores.items()
        if name in _SHOWN
    }
    if not result.usable:  # It may have been rated as failed since.
        failed = {name: ScoredMeasure(NORMED[name], None, "failed_qc") for name in scores}
        return ScanNorms(result, stored.about, stored.person, failed, {})
    return ScanNorms(result, stored.about, stored.person, scores, stored.centiles)


def _chart(measure: Measure, shown: ScanNorms, scans: Sequence[ScanNorms]) -> Chart:
    centiles = shown.centiles[measure.name]
    visits = [_visit(measure, norms, centiles) for norms in scans if measure.name in norms.centiles]
    ages = [age for age, _, _ in visits if age is not None]
    fifth, ninety_fifth = np.array(centiles.fifth).T, np.array(centiles.ninety_fifth).T
    x = axis([*centiles.ages, *ages], _X_SPAN)
    y = axis([fifth.min(), ninety_fifth.max(), *(value for _, value, _ in visits)], Y_SPAN)

    def path(xs: Iterable[float], ys: Iterable[float]) -> str:
        return "M" + "L".join(f"{x.at(a)} {y.at(b)}" for a, b in zip(xs, ys, strict=True))

    def between(low: np.ndarray, high: np.ndarray) -> str:
        return path([*centiles.ages, *centiles.ages[::-1]], [*low, *high[::-1]]) + "z"

    lines = {"5th": fifth[0], "50th": centiles.median, "95th": ninety_fifth[0]}
    ends = [(0, min([*centiles.ages, *ages])), (-1, max([*centiles.ages, *ages]))]
    return Chart(
        title=f"{measure.title}, {measure.unit}",
        x=x,
        y=y,
        band=between(fifth[0], ninety_fifth[0]),
        uncertainty=between(*fifth[1:]) + between(*ninety_fifth[1:]),
        lines={name: (path(centiles.ages, line), y.at(line[-1])) for name, line in lines.items()},
        beyond="".join(
            path([centiles.ages[end], age], [line[end]] * 2)
            for end, age in ends
            for line in lines.values()
            if age != centiles.ages[end]
        ),
        visits=[(x.at(age), y.at(value), text) for age, value, text in visits if age is not None],
        ageless=[(y.at(value), text) for age, value, text in visits if age is None],
    )


def _visit(measure: Measure, norms: ScanNorms, drawn: Centiles) -> tuple[int | None, float, str]:
    """A scan's age, its value in the chart, and its caption.

    If the chart is drawn for another voxel size or head size, the value is shifted to keep its percentile.
    """
    age, value, own = norms.person.age, norms.scores[measure.name].value, norms.centiles[measure.name]
    assert value is not None
    forward, at = measure.scale.forward, own.ages[-1] if age is None else age
    shift = forward(np.interp(at, drawn.ages, drawn.median)) - forward(np.interp(at, own.ages, own.median))
    return (
        age,
        measure.scale.back(forward(value) + shift),
        f"{norms.result.scan.name}: {value:.2f} {measure.unit}",
    )
