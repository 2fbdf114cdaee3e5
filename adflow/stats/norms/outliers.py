"""Controls who would bend or extend the norms, as a mistyped age or a failed segmentation does."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy import stats

from adflow.stats.norms.curves import age_position, design_row
from adflow.stats.norms.file import Reference
from adflow.stats.norms.fit import Control, describe_people, scaled_values, spread_growth
from adflow.stats.norms.measures import Covariate, Measure

_CHANCE = 0.01
"""Of calling anybody in a healthy sample outlying, over all people and measures."""
_SHOWS_AGE = "brain"
"""It shows a mistyped age best, so it gets that chance to itself."""
_MOST_HIDDEN = 5
"""So many outlying values of one measure cannot hide each other."""
_LEAST_GAP_YEARS, _GAP_SPACINGS, _MOST_APART = 10, 5, 2
_LEAST_DEGREES = 5


def outlying_controls(controls: Sequence[Control], measures: Mapping[str, Measure]) -> dict[int, str]:
    """Why each is outlying, by their place in ``controls``. Every control needs all the measures."""
    found = dict(_isolated_ages(np.array([control.person.age for control in controls])))
    while True:
        rest = [index for index in range(len(controls)) if index not in found]
        new = _outlying_values([controls[index] for index in rest], measures)
        if not new:
            return found
        found |= {rest[index]: reason for index, reason in new.items()}


def _isolated_ages(ages: np.ndarray) -> Iterator[tuple[int, str]]:
    """One or two people far beyond the others would set the curve there alone."""
    for sign, word in ((1, "older"), (-1, "younger")):
        order = np.argsort(-sign * ages)
        for count in range(_MOST_APART, 0, -1):
            others = ages[order[count:]]
            gap = abs(ages[order[count - 1]] - others[0])
            if gap > max(_LEAST_GAP_YEARS, _GAP_SPACINGS * np.ptp(others) / len(others)):
                reason = f"at least {gap} years {word} than the other controls"
                yield from ((int(index), reason) for index in order[:count])
                break


def _outlying_values(controls: Sequence[Control], measures: Mapping[str, Measure]) -> dict[int, str]:
    reference = describe_people([control.person for control in controls])
    worst: dict[int, tuple[float, str]] = {}
    ages = np.array([control.person.age for control in controls])
    position = np.array([age_position(reference, age) for age in ages])
    # The oldest and the youngest set the ends of the norms, so less is needed to doubt them.
    each_person = _CHANCE / np.where(np.isin(ages, (ages.min(), ages.max())), 2, len(ages))
    designs = {needs: _design(controls, reference, needs) for needs in {m.needs for m in measures.values()}}
    for measure in measures.values():
        chances = each_person if measure.name == _SHOWS_AGE else each_person / len(measures)
        for index, t in _extreme(designs[measure.needs], scaled_values(controls, measure), position, chances):
            worst[index] = max(worst.get(index, (0.0, "")), (abs(t), measure.name))
    return {
        index: f"{name} lies {size:.0f} SDs from that of other controls of the same age"
        for index, (size, name) in worst.items()
    }


def _design(controls: Sequence[Control], reference: Reference, needs: tuple[Covariate, ...]) -> np.ndarray:
    covariates = tuple(name for name in needs if name != "icv" or reference.icv_ml)
    return np.array([design_row(reference, covariates, control.person) for control in controls])


def _extreme(
    design: np.ndarray, values: np.ndarray, position: np.ndarray, chances: np.ndarray
) -> list[tuple[int, float]]:
    """People and their t against a fit without them, by Rosner's stepwise test.

    The most extreme are taken out in turn. All count up to the last one who is beyond their chance.
    """
    squares = (values - design @ np.linalg.lstsq(design, values)[0]) ** 2
    growth = spread_growth(np.minimum(squares, 20 * np.median(squares)) + 1e-12, position)
    weights, kept = np.exp(-growth * position), np.arange(len(values))
    taken: list[tuple[int, float]] = []
    count = 0
    for _ in range(min(len(values) // 10, _MOST_HIDDEN)):
        axes, sizes, _ = np.linalg.svd(design[kept] * weights[kept, None], full_matrices=False)
        basis, scaled = axes[:, sizes > 1e-9], (values * weights)[kept]
        if (degrees := len(kept) - basis.shape[1] - 1) < _LEAST_DEGREES:
            break
        residuals = scaled - basis @ (basis.T @ scaled)
        own = residuals**2 / (1 - (basis**2).sum(1)).clip(1e-6)
        t = np.sqrt(own * degrees / (residuals @ residuals - own).clip(1e-12))
        surprise = 2 * stats.t.sf(t, degrees) / chances[kept]
        place = int(surprise.argmin())
        taken.append((int(kept[place]), float(t[place])))
        count = len(taken) if surprise[place] < 1 else count
        kept = np.delete(kept, place)
    return taken[:count]
