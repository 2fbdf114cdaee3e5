"""What is measured of a scan. Tables, norms, rates, statistics and baselines all read these records."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial
from typing import Any, Literal

from adflow.bids.results import Result
from adflow.data.regions import AD_SIGNATURE, CORTEX, LOBES, PARTS, SIDES, measure_name, on_side
from adflow.errors import DatasetError

Covariate = Literal["age", "sex", "icv"]


@dataclass(frozen=True)
class Scale:
    """A change of units that makes healthy people's values roughly normal."""

    forward: Callable[[float], float]
    back: Callable[[float], float]


LOG = Scale(math.log, math.exp)
LOGIT = Scale(lambda percent: math.log(percent / (100 - percent)), lambda odds: 100 / (1 + math.exp(-odds)))
PLAIN = Scale(float, float)


@dataclass(frozen=True)
class Measure:
    name: str
    """The same everywhere, and without its unit."""
    title: str
    """In plain words, without the side."""
    read: Callable[[Result], float | None]
    """None if the scan lacks the measure."""
    side: str = ""
    """``Left``, ``Right``, or nothing for both together."""
    unit: str = "ml"
    scale: Scale = LOG
    needs: tuple[Covariate, ...] = ("age", "sex", "icv")
    """What norms adjust it for."""
    atrophy: Literal["low", "high", "either"] = "low"
    """The end of the range towards which atrophy moves it."""
    depends_on_contrast: bool = False
    """Whether it follows the edge between grey and white matter, which moves with the sequence.

    Without this, healthy heads of another contrast had mean z-scores beyond ±1 in these measures.
    """

    @property
    def column(self) -> str:
        """Its name with its unit, for a table that has a row a scan."""
        return f"{self.name}_{self.unit.replace('%', 'percent')}"

    @property
    def words(self) -> str:
        """Its title with its side."""
        return f"{self.title}, {self.side.lower()}" if self.side else self.title


_HORN = "Inferior Lateral Ventricle"
_TITLES = {
    "Entorhinal": "Entorhinal cortex",
    _HORN: "Temporal horn",
    "Cerebellum Gray Matter": "Cerebellar grey matter",
    "Cerebellum White Matter": "Cerebellar white matter",
    "Lateral Ventricle": "Lateral ventricles",
    **{f"{lobe.capitalize()} lobe": f"{lobe.capitalize()} cortex" for lobe in LOBES},
}


def _volume(name: str, title: str, **traits: Any) -> Measure:
    return Measure(name, title, lambda result: result.volume(name), **traits)


def _regional_volume(part: str, side: str) -> Measure:
    return _volume(
        measure_name(f"{side} {part}"),
        _TITLES.get(part, part),
        side=side,
        atrophy="high" if "Ventricle" in part else "low",
        depends_on_contrast=part == "Amygdala" or part.endswith(" lobe"),
    )


def _share(part: str, rest: str, result: Result) -> float | None:
    """One volume as a percentage of it and another together."""
    first, second = result.volume(part), result.volume(rest)
    return 100 * first / (first + second) if first and second else None


def _occupancy(side: str) -> Measure:
    read = partial(_share, f"{side} Hippocampus", f"{side} {_HORN}")
    name = measure_name(f"{side} hippocampal occupancy")
    return Measure(name, "Hippocampal occupancy", read, side, "%", LOGIT, needs=("age", "sex"))


def _asymmetry(result: Result) -> float | None:
    """Left minus right, as a percentage of their mean."""
    left = _share("Left Hippocampus", "Right Hippocampus", result)
    return None if left is None else 4 * (left - 50)


def _mean_thickness(regions: Sequence[str], result: Result) -> float | None:
    """Weighted by area, which is a region's volume over its thickness. An empty region has no area."""
    found = [region for region in regions if result.regions.get(region) != 0]
    if not found or not all(result.thickness.get(region) for region in found):
        return None
    area = sum(result.regions[region] / result.thickness[region] for region in found)
    return sum(result.regions[region] for region in found) / area


def _thicknesses() -> Iterator[Measure]:
    parts = {
        "Cortex": CORTEX,
        "AD signature": AD_SIGNATURE,
        **{f"{lobe.capitalize()} lobe": regions for lobe, regions in LOBES.items()},
        **{region: (region,) for region in sorted(CORTEX)},
    }
    for part, regions in parts.items():
        for side in SIDES:
            yield Measure(
                measure_name(f"{side} {part} thickness"),
                f"{part} thickness",
                partial(_mean_thickness, on_side(side, regions)),
                side,
                unit="mm",
                needs=("age", "sex"),
                depends_on_contrast=True,
            )


def by_name(measures: Iterable[Measure]) -> dict[str, Measure]:
    return {measure.name: measure for measure in measures}


TISSUES = by_name(
    [
        _volume("gm", "Grey matter", depends_on_contrast=True),
        _volume("wm", "White matter", depends_on_contrast=True),
        _volume("csf", "CSF", atrophy="high"),
        _volume("icv", "Intracranial volume", needs=("sex",), atrophy="either"),
        _volume("wm_hypointensity", "White matter hypointensities", atrophy="high"),
    ]
)
"""The volumes in a scan's QC table."""
VOLUMES = TISSUES | by_name(
    [
        _volume("brain", "Brain (GM and WM)"),
        *(_regional_volume(part, side) for part in PARTS for side in SIDES),
    ]
)
THICKNESS = by_name(_thicknesses())
RATIOS = by_name(
    [
        *map(_occupancy, SIDES),
        Measure(
            "hippocampal_asymmetry", "Hippocampal asymmetry", _asymmetry, "", "%", PLAIN, ("age",), "either"
        ),
    ]
)
MEASURES = VOLUMES | RATIOS | THICKNESS
"""All but those of a user's atlases, which ``Study.measures`` adds."""


def above_zero(measure: Measure) -> Measure:
    """The same measure for use on a log scale, on which a volume of zero counts as missing."""
    if measure.scale is not LOG:
        return measure
    return replace(measure, read=lambda result: measure.read(result) or None)


def find_measures(asked: Iterable[str], known: Mapping[str, Measure]) -> dict[str, Measure]:
    """The measures that a user named, in any letter case, with or without the unit."""
    spellings = {measure.column: measure for measure in known.values()} | dict(known)
    found = []
    for text in asked:
        name = measure_name(text)
        if name not in spellings:
            similar = [other for other in known if other.endswith(f"_{name}")]
            similar = similar[:3] or get_close_matches(name, known) or ["left_hippocampus"]
            raise DatasetError(f"There is no measure '{text}'. Did you mean {' or '.join(similar)}?")
        found.append(spellings[name])
    return by_name(found)
