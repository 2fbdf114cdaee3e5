"""The record that declares a quality check."""

from dataclasses import dataclass
from math import inf, isnan
from typing import Literal

Limits = tuple[float, float]
NO_LIMITS = (-inf, inf)


class Detailed(float):
    """A measure that adds to its check's reason, such as where in the brain to look."""

    detail: str

    def __new__(cls, value: float, detail: str = "") -> "Detailed":
        detailed = super().__new__(cls, value)
        detailed.detail = detail
        return detailed


@dataclass(frozen=True)
class Check:
    """From these come the QC table, the verdict, the reports, the group's outliers and the manual's table."""

    measure: str
    """The name of its column."""
    measured_by: str
    """``module:function``. The function takes an ``Evidence``, and returns a number, or NaN if there is none.

    It is named and not imported, so that reports can read the records without loading PyTorch.
    """
    meaning: str
    """What the number is, in plain words."""
    reason: str = ""
    """What is wrong with a scan whose number is outside the limits."""
    warn_outside: Limits = NO_LIMITS
    fail_outside: Limits = NO_LIMITS
    withholds: Literal["prediction", "images"] = "prediction"
    """What a failure withholds. A check that withholds images is evidence that the mask holds no face."""
    final: bool = False
    """Whether a failure stands even if the user rates the scan as usable."""
    needs: tuple[str, ...] = ()
    """Earlier checks. If one of them fails, this measure makes no sense: it is n/a, and gives no reason."""
    explains: tuple[str, ...] = ()
    """Later checks that this fault can make fail. Its warning is then given before their reasons."""
    optional: bool = False
    """Whether a sound scan can lack the measure. Otherwise a measure that could not be taken fails."""
    outlying: Literal["low", "high"] | None = None
    """The side on which a scan that lies far from the rest of its group is pointed out."""

    def verdict(self, value: float | None) -> str:
        if value is None or isnan(value):
            return "pass" if self.optional or not self.fails else "fail"
        if not self.fail_outside[0] <= value <= self.fail_outside[1]:
            return "fail"
        return "pass" if self.warn_outside[0] <= value <= self.warn_outside[1] else "warn"

    def explain(self, value: float | None) -> str:
        detail = f": {value.detail}" if isinstance(value, Detailed) else ""
        return f"{self.reason}{detail} ({self.measure} {'n/a' if value is None else format(value, '.4g')})"

    @property
    def warns(self) -> str:
        return _in_words(self.warn_outside)

    @property
    def fails(self) -> str:
        return _in_words(self.fail_outside)


def _in_words(limits: Limits) -> str:
    low, high = limits
    if low == -inf:
        return "" if high == inf else f"over {high:g}"
    return f"under {low:g}" if high == inf else f"outside {low:g} to {high:g}"


def over(limit: float) -> Limits:
    return -inf, limit


def under(limit: float) -> Limits:
    return limit, inf
