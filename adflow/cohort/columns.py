"""What adflow knows of columns by their names: other names for them, their scales, and which are codes."""

import math
import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, Literal

from adflow.cohort.values import DAYS_A_YEAR, parse_number
from adflow.errors import DatasetError

Kind = Literal["number", "category"]

SYNONYMS = {
    "participant_id": ("participant", "participantid", "subject_id", "subjectid", "subject", "ptid", "rid"),
    "session_id": ("session", "sessionid", "viscode2", "viscode"),
    "sex": ("gender", "ptgender"),
    "age": ("age_bl",),
    "diagnosis": ("dx", "dxchange", "dxcurren", "diagnosis_bl", "diagnosis_sc", "dx_bl"),
    "acq_time": (
        *("acq_date", "scan_date", "session_date", "examination_date", "examdate", "exam_date"),
        *("visit_date", "visdate", "study_date", "date"),
    ),
    "mmse": ("mms", "mmscore"),
    "cdr": ("cdr_global", "cdglobal"),
    "education": ("pteducat",),
    "field_strength": ("fldstreng", "mri_field", "magneticfieldstrength"),
    "filename": (),
}
"""Columns that stand in for a standard one that the table lacks, the best first."""
VISIT_NAMES = ("visit", "visit_id", "timepoint")
"""These stand in for ``session_id`` only in a table that has several rows for one person."""
SINCE_BASELINE = {
    "days_since_baseline": DAYS_A_YEAR,
    "years_since_baseline": 1,
    "years_bl": 1,
    "months_since_baseline": 12,
    "month_bl": 12,
}
"""Columns that time a visit, with their units in a year."""

_TESTS = {
    "mmse|mms|mmscore|moca|faq|gds": 30,
    "cdr|cdr_global|cdglobal": 3,
    "cdr_?s(o?b|um)": 18,
    "adas_?(cog_?)?11": 70,
    "adas_?(cog_?)?13": 85,
}
"""The highest score of each. The lowest is 0."""
_SCALES = _TESTS | {"education(_years)?|educ|pteducat": 40}
_SITES = re.compile(
    r"(.*_)?(site|cent(er|re)|scanner|manufacturer|vendor|batch|hospital|clinic|cohort|study|protocol|coil)"
    r"_?(id|code|name|model|serial|number|num|no|nr)?|field_strength"
)
_OTHER_CODES = re.compile(r".*_(id|code)|rid|sex|diagnosis|dx|group")
_MOST_NUMBERED_GROUPS = 6


def column_key(name: str) -> str:
    """The form in which column names are compared: ``Participant ID`` is ``participant_id``."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def is_site(column: str) -> bool:
    """Whether a column says where or with what a scan was made, as ``site``, ``scanner`` and ``batch`` do."""
    return bool(_SITES.fullmatch(column))


def is_code(column: str) -> bool:
    """Whether the column's values are names, even where they are written as numbers."""
    return is_site(column) or bool(_OTHER_CODES.fullmatch(column))


def gives_a_time(column: str) -> bool:
    return column in {"age", "acq_time", *SYNONYMS["acq_time"], *SINCE_BASELINE}


@cache
def changes_between_visits(column: str) -> bool:
    is_score = any(re.fullmatch(rf"({test})(_total|_score)?", column) for test in _TESTS)
    return is_score or gives_a_time(column) or column in ("diagnosis", "dx")


def scale(column: str, description: Mapping[str, Any]) -> tuple[float, float]:
    """The lowest and highest possible value. ``Minimum`` and ``Maximum`` in the description win."""
    limits = dict(zip(("Minimum", "Maximum"), _known_scale(column), strict=True))
    for name in limits.keys() & description.keys():
        if (stated := parse_number(str(description[name]))) is not None:
            limits[name] = stated
    return limits["Minimum"], limits["Maximum"]


@cache
def _known_scale(column: str) -> tuple[float, float]:
    for name, top in _SCALES.items():
        if re.fullmatch(rf"({name})(_total|_score)?(_bl)?", column):
            return 0, top
    return -math.inf, math.inf


def column_kind(
    column: str, cells: Iterable[str | None], description: Mapping[str, Any] | None = None
) -> Kind:
    """How a column enters a model. Site and scanner codes are categories, as are codes with ``Levels``.

    Raises :class:`DatasetError` for many different numbers with a word among them, which is neither.
    """
    values = set(filter(None, cells))
    described = (description or {}).get("Levels")
    # The Levels of a column of measurements explain only its special values.
    coded = isinstance(described, dict) and values <= set(described) and _known_scale(column)[1] == math.inf
    if coded or is_code(column):
        return "category"
    words = sorted(value for value in values if parse_number(value) is None)
    if words and len(values) - len(words) > _MOST_NUMBERED_GROUPS:
        raise DatasetError(
            f"The column '{column}' holds numbers, and also '{words[0]}'. Write unknowns as n/a."
        )
    return "category" if words else "number"
