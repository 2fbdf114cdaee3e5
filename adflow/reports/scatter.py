"""Volumes against age, laid out for the SVG in ``templates/plots.html``.

The page is made to be shared. So a dot shows no diagnosis, and its age only in whole years.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from adflow.bids.names import Scan
from adflow.bids.results import ICV, TISSUE_VOLUMES, Result
from adflow.reports.page import plain

_STRUCTURES = (*TISSUE_VOLUMES, "Hippocampus", "Entorhinal", "Lateral Ventricle")
X_SPAN, Y_SPAN = (48, 350), (205, 28)
"""Where the axes begin and end, in the SVG's units."""


@dataclass(frozen=True)
class Axis:
    values: list[float]
    """Of its ticks."""
    span: tuple[int, int]

    def at(self, value: float) -> float:
        return round(float(np.interp(value, (self.values[0], self.values[-1]), self.span)), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(self.at(value), f"{value:g}") for value in self.values]


@dataclass(frozen=True)
class Dot:
    scan: Scan
    x: float
    y: float


@dataclass(frozen=True)
class Scatter:
    title: str
    x: Axis
    y: Axis
    dots: list[Dot]


def volumes_against_age(results: Sequence[Result], ages: Mapping[Scan, int]) -> list[Scatter]:
    """As shares of the intracranial volume if most scans have one, and else in ml."""
    shown = [result for result in results if result.usable and result.scan in ages]
    as_share = 2 * sum(bool(result.measures.get(ICV)) for result in shown) > len(shown)
    measure, unit = (Result.share, "% of intracranial") if as_share else (Result.volume, "ml")
    plots = []
    for name in _STRUCTURES:
        values = {r.scan: value for r in shown if (value := measure(r, name)) is not None}
        if values:
            x, y = axis([ages[scan] for scan in values], X_SPAN), axis(list(values.values()), Y_SPAN)
            dots = [Dot(scan, x.at(ages[scan]), y.at(value)) for scan, value in values.items()]
            plots.append(Scatter(f"{plain(name)}, {unit}", x, y, dots))
    return plots


def axis(values: Sequence[float], span: tuple[int, int]) -> Axis:
    """With round ticks that enclose the values."""
    low, high = min(values), max(values)
    rough = (high - low or abs(high) or 1) / 7
    step = next(step for step in 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10]) if step >= rough)
    return Axis((np.arange(np.floor(low / step), np.floor(high / step) + 2) * step).tolist(), span)
