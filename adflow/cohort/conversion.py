"""Whether a person went on from one diagnosis to another within some months of a scan."""

import re
from collections.abc import Sequence
from enum import StrEnum

from adflow.cohort.values import parse_number, same_value

_COURSE = ("CN", "MCI", "AD")
_SLACK_MONTHS = 3
"""Visits fall weeks off schedule, and a scan may be made at screening, before the schedule starts."""


class Outcome(StrEnum):
    STABLE = "stable"
    CONVERTED = "converted"


class UnknownOutcomeError(Exception):
    """The visits do not tell. The message is the reason for leaving the scan out."""


def parse_months(text: str) -> int | None:
    """Whole months from a time such as ``36m`` or ``3y``."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(m|mo|months?|y|yrs?|years?)", text.strip().lower())
    return round(float(found[1]) * (12 if found[2].startswith("y") else 1)) if found else None


def outcome(visits: Sequence[tuple[float | None, str]], start: str, end: str, months: int) -> Outcome:
    """``visits`` has the years after the scan, if known, and the diagnosis, earliest first."""
    timed = [(12 * years, label) for years, label in visits if years is not None]
    if any(month <= 0 and _has_reached(label, start, end) for month, label in timed):
        raise UnknownOutcomeError(f"had {end} before the scan")
    limit = _last_visit([month for month, _ in timed], months)
    for month, label in (visit for visit in timed if visit[0] > 0):
        reached = _has_reached(label, start, end)
        if reached is None:
            raise UnknownOutcomeError(f"went on to a diagnosis other than {end}")
        if reached and month <= limit:
            return Outcome.CONVERTED
        if reached:
            raise UnknownOutcomeError(f"reached {end} between two visits, before or after {months} months")
        if month >= limit:
            if any(years is None and _has_reached(label, start, end) for years, label in visits):
                raise UnknownOutcomeError(f"has {end} in a row of unknown time")
            return Outcome.STABLE
    raise UnknownOutcomeError(f"followed too briefly: no diagnosis at {months} months or later")


def _last_visit(times: Sequence[float], months: int) -> float:
    """The time of the visit that was planned for ``months``. If none is near enough, ``months`` itself."""
    near = [time for time in times if abs(time - months) <= min(_SLACK_MONTHS, months / 4)]
    return min(near, key=lambda time: abs(time - months), default=months)


def _has_reached(label: str, start: str, end: str) -> bool | None:
    """Going past ``end`` counts, as from CN straight to AD. None for a label outside that course."""
    if same_value(label, end) or same_value(label, start):
        return same_value(label, end)
    names = (label, start, end)
    ranks = [_COURSE.index(name) for name in names if name in _COURSE]
    numbers = [number for name in names if (number := parse_number(name)) is not None]
    if len(stages := ranks or numbers) < len(names):
        return None
    stage, first, last = stages
    return stage > last if last > first else stage < last
