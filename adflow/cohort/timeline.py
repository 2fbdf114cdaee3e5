"""The order of one person's visits, and the time between them. Nothing here reads a file."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from adflow.bids.names import Scan

Reading = tuple[float, float]
"""When a visit was. The two numbers differ where a cell can be read in two ways, as ``01/02/2010`` can."""

DATES, WHOLE_AGES = "dates", "ages in whole years"
FIRST_REAL_YEAR = 1970
"""Earlier dates have been moved or replaced, as BIDS advises for anonymity."""
BASELINE = "(baseline)"
"""Stands for the study's baseline on a clock that counts from it, whether or not there was a visit then."""

_LONGEST_YEARS = 50
"""Between two visits. A longer time comes from a placeholder, such as 9999-12-31."""
_DRIFT = 0.15
"""The share of a long interval by which visits may fall behind their schedule."""
_REMEDY = (
    "Give each visit a date (acq_time, as YYYY-MM-DD) or an exact age, "
    "in sessions.tsv or in the table named with --labels"
)


@dataclass(frozen=True)
class Clock:
    """One kind of evidence about a person's visits, such as the dates in one table."""

    name: str
    readings: Mapping[str, Reading]
    """By session. Sessions of which the clock says nothing are absent."""
    in_years: bool = True
    """False if the readings give an order and no time, as the numbers in ``ses-1`` and ``ses-2`` do."""
    slack: float = 0.25
    """Years by which an interval may be off, as when a scan and its interview are weeks apart."""

    def time(self, session: str) -> float | None:
        """None unless there is one certain reading in years."""
        if not self.in_years or session not in self.readings:
            return None
        early, late = self.readings[session]
        return early if early == late else None

    def interval(self, first: str, second: str) -> float | None:
        start, end = self.time(first), self.time(second)
        return None if start is None or end is None else end - start

    def has_real_date(self, session: str) -> bool:
        return self.name == DATES and (self.time(session) or 0) >= FIRST_REAL_YEAR


class _Timed(NamedTuple):
    years: float
    clock: int
    """The index of the least trusted clock on which ``years`` rests."""


@dataclass(frozen=True)
class Visit:
    session_id: str | None
    scans: tuple[Scan, ...]
    years: float | None
    """Since the timeline's first visit. None if that time, or the order, is unknown."""


@dataclass(frozen=True)
class Timeline:
    """Some of one person's scans, by visit. It holds no date and no age, so all of it may be published."""

    visits: tuple[Visit, ...]
    """Earliest first. Where the order of two visits is unknown, their names decide."""
    ordered: bool
    """Whether the order of all these visits is known."""
    timed_by: str
    """The least exact evidence behind ``years``, in words for a report. Empty if no interval is known."""
    advice: str
    """What is unknown or in doubt, and what would settle it. Empty if nothing is."""

    @property
    def scans(self) -> list[Scan]:
        return [scan for visit in self.visits for scan in visit.scans]

    def years(self, scan: Scan) -> float | None:
        return next(visit.years for visit in self.visits if scan in visit.scans)


class Chronology:
    """What ``clocks``, the most trusted first, say of ``sessions``. A scan without one has the session "".

    Visits are compared in pairs, so a visit that a clock lacks does not spoil what it says of the others.
    A clock counts only where those before it leave the order open. If clocks disagree on when one of the
    ``scanned`` sessions was, timelines have no times.
    """

    def __init__(
        self, person: str, sessions: Iterable[str], clocks: Sequence[Clock], scanned: Collection[str] = ()
    ) -> None:
        self._person, self._clocks, self._scanned = person, clocks, scanned
        self._later: dict[str, set[str]] = {session: set() for session in sorted(sessions, key=_by_name)}
        self._overruled: list[tuple[Clock, str, str]] = []
        for clock in clocks:
            for first, second in _ordered_pairs(clock, self._later):
                if self.before(second, first):
                    self._overruled.append((clock, second, first))
                elif not self.before(first, second):
                    self._put_before(first, second)
        self.sessions = sorted(self._later, key=self._place)
        """Earliest first, by name where the order is unknown, and last those of which nothing is known."""

    def before(self, first: str, second: str) -> bool:
        """Whether ``first`` is known to be the earlier."""
        return second in self._later.get(first, ())

    @cached_property
    def conflict(self) -> str:
        """How the clocks disagree on the scanned visits, as after a typing error. Empty if they agree."""
        for session, dispute in self._disputes.items():
            if session in self._scanned:
                return dispute
        for clock, first, second in self._overruled:
            witnesses = {other.name for other in self._clocks if (other.interval(first, second) or 0) > 0}
            if first in self._scanned and second in self._scanned and len(witnesses) < 2:
                pair = _pair(self._person, first, second)
                return f"{pair} are taken in that order, but the {clock.name} say otherwise."
        return ""

    def same_day(self, first: str, second: str) -> bool:
        return any(
            clock.has_real_date(first) and clock.interval(first, second) == 0 for clock in self._clocks
        )

    def longest_chain(self, sessions: Iterable[str]) -> list[str]:
        """As many of ``sessions`` as have a known order among themselves."""
        chains: list[list[str]] = [[]]
        for session in sorted(set(sessions), key=self.sessions.index):
            fitting = (chain for chain in chains if not chain or self.before(chain[-1], session))
            chains.append([*max(fitting, key=len), session])
        return max(chains, key=len)

    def years_from(self, start: str) -> dict[str, float]:
        """The time from ``start`` to each session for which it is known. Earlier ones get negative times."""
        return {session: time.years for session, time in self._timed(start).items()}

    def timeline(self, scans: Iterable[Scan]) -> Timeline:
        by_session: dict[str, list[Scan]] = {}
        for scan in sorted(set(scans), key=lambda scan: _by_name(scan.name)):
            by_session.setdefault(scan.session_id or "", []).append(scan)
        sessions = sorted(by_session, key=self.sessions.index)
        unordered = [pair for pair in itertools.pairwise(sessions) if not self.before(*pair)]
        timed, advice = self._timed(sessions[0]), ""
        if unordered:
            timed, advice = {}, self.conflict or order_advice(self._person, *unordered[0])
        elif self.conflict:
            timed, advice = {sessions[0]: timed[sessions[0]]}, self.conflict
        elif untimed := [name for name in sessions if name not in timed]:
            pair = _pair(self._person, sessions[0], untimed[0])
            advice = f"The time between {pair} is unknown. {_REMEDY}."
        visits = tuple(
            Visit(name or None, tuple(by_session[name]), timed[name].years if name in timed else None)
            for name in sessions
        )
        used = [timed[name].clock for name in sessions[1:] if name in timed]
        return Timeline(visits, not unordered, self._clocks[max(used)].name if used else "", advice)

    def _place(self, session: str) -> tuple[bool, int]:
        earlier = sum(session in later for later in self._later.values())
        is_unplaced = not earlier and not self._later[session]
        return is_unplaced, earlier

    def _put_before(self, first: str, second: str) -> None:
        for session, later in self._later.items():
            if session == first or first in later:
                later |= {second, *self._later[second]}

    @cached_property
    def _disputes(self) -> dict[str, str]:
        """The sessions whose time is in doubt, each with an interval that shows it.

        Two clocks disagree on their intervals to most other sessions. So one mistyped date among many
        puts only its own visit in doubt.
        """
        # Some datasets hide all dates behind one.
        clocks = [c for c in self._clocks if c.name != DATES or len(set(c.readings.values())) > 1]
        disputes: dict[str, str] = {}
        for one, other in itertools.combinations_with_replacement(clocks, 2):
            shared = [name for name in self.sessions if None not in (one.time(name), other.time(name))]
            against: dict[str, list[str]] = {session: [] for session in shared}
            for first, second in itertools.combinations(shared, 2):
                if how := _disagreement(one, other, first, second):
                    for session in (first, second):
                        against[session].append(f"{_pair(self._person, first, second)} are {how}.")
            for session, found in against.items():
                disagrees_with_most = 2 * len(found) >= len(shared)
                if disagrees_with_most:
                    disputes.setdefault(session, found[0])
        return disputes

    def _timed(self, start: str) -> dict[str, _Timed]:
        timed = {start: _Timed(0.0, 0)}
        if start in self._disputes:
            return timed
        # Equal dates are believed last, since some datasets hide all dates behind one.
        while found := self._next_timed(timed, same_day=False) or self._next_timed(timed, same_day=True):
            timed |= found
        return timed

    def _next_timed(self, timed: Mapping[str, _Timed], same_day: bool) -> dict[str, _Timed]:
        """One more session, timed from the nearest timed one by the best clock that fits the known order."""
        waiting = [name for name in self.sessions if name not in timed and name not in self._disputes]
        for (index, clock), session in itertools.product(enumerate(self._clocks), waiting):
            steps = {known: step for known in timed if (step := clock.interval(known, session)) is not None}
            if not steps:
                continue
            nearest, step = min(steps.items(), key=lambda item: abs(item[1]))
            years = timed[nearest].years + step
            is_believed = step != 0 or (same_day and clock.has_real_date(session))
            if is_believed and not self._contradicts_order(session, years, timed):
                return {session: _Timed(years, max(index, timed[nearest].clock))}
        return {}

    def _contradicts_order(self, session: str, years: float, timed: Mapping[str, _Timed]) -> bool:
        too_early = any(years < time.years and self.before(known, session) for known, time in timed.items())
        too_late = any(years > time.years and self.before(session, known) for known, time in timed.items())
        return too_early or too_late


def order_advice(person: str, first: str, second: str) -> str:
    return (
        f"The order of {_pair(person, first, second)} is unknown. {_REMEDY}, "
        "or name the sessions by time or number, such as ses-M012 or ses-2."
    )


def _ordered_pairs(clock: Clock, sessions: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The pairs of which the clock puts the first before the second, however it is read."""
    read = sorted((clock.readings[name], name) for name in sessions if name in clock.readings)
    for (early, first), (late, second) in itertools.combinations(read, 2):
        is_possible = clock.name != DATES or late[0] - early[0] <= _LONGEST_YEARS
        if early[0] < late[0] and early[1] < late[1] and is_possible:
            yield first, second


def _disagreement(one: Clock, other: Clock, first: str, second: str) -> str:
    """How far apart the clocks put two sessions, if that cannot both be right. Else empty."""
    years, other_years = one.interval(first, second) or 0, other.interval(first, second) or 0
    if max(abs(years), abs(other_years)) > _LONGEST_YEARS:  # The number would give the real date away.
        clock = one if abs(years) > abs(other_years) else other
        return f"over {_LONGEST_YEARS} years apart by the {clock.name}"
    if abs(years - other_years) <= max(one.slack + other.slack, _DRIFT * min(abs(years), abs(other_years))):
        return ""
    rival = f"another table's {other.name}" if one.name == other.name else f"the {other.name}"
    contrary = "in the other order" if years * other_years < 0 else f"{abs(other_years):.1f}"
    return f"{abs(years):.1f} years apart by the {one.name}, but {contrary} by {rival}"


def _pair(person: str, *sessions: str) -> str:
    return f"{person}'s " + " and ".join(session or "scan without a session" for session in sessions)


def _by_name(name: str) -> tuple[list[str], str]:
    """``ses-2`` sorts before ``ses-10``."""
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", name.casefold())], name
