"""What the name of a session says of when it was: ``ses-M018``, ``ses-1yr``, ``ses-2``, ``ses-before``."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from adflow.cohort.timeline import BASELINE, Clock, Reading
from adflow.cohort.values import DAYS_A_YEAR, parse_date

NAMES = "session names"

_SCREENING = re.compile(r"(sc|scmri|screen|screening)\d*")
_BASELINE = re.compile(r"(bl|base|baseline)0*")
_FIRST = re.compile(r"(bl|base|baseline|init|initial|before|test|pre(op|test|treatment)?)\d*")
_LATER = re.compile(r"(fu|fup|follow|followup|after|retest|rescan|repeat|final|post(op|test|treatment)?)\d*")
_UNITS_A_YEAR = {
    "y|yrs?|years?": 1,
    "m|mos?|mths?|months?": 12,
    "wks?|weeks?": DAYS_A_YEAR / 7,  # not "w", which is as often a wave of a survey
    "d|days?": DAYS_A_YEAR,
}
_COUNTING_WORDS = (("first", "second", "third", "fourth"), ("one", "two", "three", "four"))


def years_in_name(session: str) -> float | None:
    """The time since baseline, if the name gives one."""
    label = _label(session)
    if _BASELINE.fullmatch(label):
        return 0
    label = re.sub(r"^(fu|followup)|(fu|followup)$", "", label)
    for unit, in_a_year in _UNITS_A_YEAR.items():
        if found := re.fullmatch(rf"(?:{unit})(\d+)|(\d+)(?:{unit})", label):
            return int(found[1] or found[2]) / in_a_year
    return None


def date_in_name(session: str) -> Reading | None:
    """Of ``20100114``, or of ``14012010``, whose day may come first or second."""
    label = _label(session)
    year_first = parse_date(label) if re.fullmatch(r"(19|20)\d{6}", label) else None
    year_last = re.fullmatch(r"(\d\d)(\d\d)((?:19|20)\d\d)", label)
    return year_first or (parse_date("/".join(year_last.groups())) if year_last else None)


def is_screening(session: str) -> bool:
    return bool(_SCREENING.fullmatch(_label(session)))


def is_start(session: str) -> bool:
    """Whether the name is that of a screening or a baseline."""
    return is_screening(session) or years_in_name(session) == 0


def is_later(session: str) -> bool:
    """Whether the name is a word for a follow-up."""
    return bool(_LATER.fullmatch(_label(session)))


def time_clock(names: Mapping[str, str]) -> Clock:
    """The times since baseline in ``names``, which has a name for each session."""
    times = {session: years for session, name in names.items() if (years := years_in_name(name)) is not None}
    if all(re.fullmatch(r"[md][1-9]", _label(names[session])) for session in times):
        times = {}  # On their own, m1 and m2 may as well be measurements 1 and 2.
    readings = {session: (years, years) for session, years in {**times, BASELINE: 0}.items()}
    return Clock(NAMES, readings, slack=0.5)  # A name gives the time that was planned.


def order_clocks(sessions: Collection[str]) -> list[Clock]:
    """Names that differ only in a number, then screening before a first visit before all others."""
    series: dict[object, dict[str, Reading]] = defaultdict(dict)
    for session in sorted(sessions):
        label = _label(session)
        if label.isalpha() and _LATER.fullmatch(label):
            label += "1"  # fu comes before fu2
        numbered = re.fullmatch(r"(.*?)(\d+)(\D*)", label)
        if numbered and numbered[3] != "t" and not date_in_name(session):  # 3T and 7T are scanners
            series[numbered[1], numbered[3]][session] = (int(numbered[2]),) * 2
        for words in _COUNTING_WORDS:
            if label in words:
                series[words][session] = (words.index(label),) * 2
    phases = {session: _phase(session) for session in sessions if session}
    return [Clock(NAMES, readings, in_years=False) for readings in (*series.values(), phases)]


def _phase(session: str) -> Reading:
    """Two readings, since ``pre2`` may come before ``post1``, or begin a second round after it."""
    label = _label(session)
    number = int(re.sub(r"\D", "", label) or 0)
    if is_screening(session):
        return 0, 0
    if _FIRST.fullmatch(label) or years_in_name(session) == 0:
        return 1, max(number, 1)
    return 2, number + 0.5 if number and is_later(session) else math.inf


def _label(session: str) -> str:
    """Empty for a visit that is known only from a dated row, and so has no name."""
    return re.sub(r"[\s_-]", "", session[4:].casefold()) if session.startswith("ses-") else ""
