"""The cells of the validation page's tables. A figure that misses its target is bold."""

from dataclasses import dataclass
from math import inf

import numpy as np
from scipy import stats


@dataclass(frozen=True)
class Target:
    low: float = -inf
    high: float = inf

    def text(self, unit=""):
        if self.low == -inf:
            return "" if self.high == inf else f"at most {self.high:g}{unit}".replace("-", "−")
        if self.high == inf:
            return f"at least {self.low:g}{unit}"
        if self.low == -self.high:
            return f"within ±{self.high:g}{unit}"
        return f"{self.low:g} to {self.high:g}{unit}"


NO_TARGET = Target()


def at_least(limit):
    return Target(low=limit)


def at_most(limit):
    return Target(high=limit)


def within(limit):
    return Target(-limit, limit)


def figure(values, style, unit="", target=NO_TARGET):
    """One value or several, in a format such as ``+.1f``. Each is judged before it is rounded."""
    cells = []
    for value in np.ravel(values):
        text = (format(value, style.replace(".", "z.")) + unit).replace("-", "−")
        is_met = target.low <= value <= target.high or target == NO_TARGET
        text = "n/a" if np.isnan(value) else text
        cells.append(text if is_met else f"**{text}**")
    return ", ".join(cells)


def span(values, style, unit="", target=NO_TARGET):
    return " to ".join(figure(end, style, unit, target) for end in (np.min(values), np.max(values)))


def interval(value, low, high, style=".2f", target=NO_TARGET):
    return f"{figure(value, style, target=target)} ({span([low, high], style)})"


def share(found, target=NO_TARGET):
    """The percentage that is true, with its 95% interval."""
    ends = 100 * np.array(stats.binomtest(int(np.sum(found)), len(found)).proportion_ci())
    return f"{figure(100 * np.mean(found), '.1f', '%', target)} ({span(ends, '.1f')})"


def count(found, target=NO_TARGET):
    return f"{figure(np.sum(found), '.0f', target=target)} of {len(found)}"


def stated(measure, text, target=""):
    """A row of the usual table, whose columns are a measure, its value and its target."""
    return {"Measure": measure, "Measured": text, "Target": target}


def scored(measure, values, style, unit="", target=NO_TARGET, note=""):
    text = figure(values, style, unit, target)
    return stated(measure, f"{text} ({note})" if note else text, target.text(unit))
