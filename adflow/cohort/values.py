"""The meaning of cells in users' tables."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from adflow.errors import DatasetError

DAYS_A_YEAR = 365.25
OLDEST = 125

_UNITS_A_YEAR = {
    **dict.fromkeys(("year", "yr", "y"), 1),
    **dict.fromkeys(("month", "mo", "m"), 12),
    **dict.fromkeys(("week", "w"), DAYS_A_YEAR / 7),
    **dict.fromkeys(("day", "d"), DAYS_A_YEAR),
}
_SEXES = {"m": "M", "male": "M", "man": "M", "f": "F", "female": "F", "woman": "F"}
_AGE = re.compile(r"(?P<over>>=?|≥)?\s*(?P<number>[\d.,]+(e[-+]?\d+)?)\s*(?P<plus>\+)?\s*(?P<unit>[a-z]*?)s?")
_THOUSANDS = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}") for mark in ",."}
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,. '\u2019])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/. ])(\d\d?)\2\d\d")


def parse_number(text: str | None) -> float | None:
    """A plain number with a decimal point or comma, else None. ``1,456`` could be two numbers, so is none."""
    text = plain(text)
    if not re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,2})?", text):
        return None
    return None if _THOUSANDS[","].fullmatch(text) else float(text.replace(",", "."))


def could_be_thousands(text: str) -> bool:
    """Whether the one comma or point in ``text`` could also be there to mark thousands."""
    return any(pattern.fullmatch(plain(text)) for pattern in _THOUSANDS.values())


def number_marks(cells: Iterable[str]) -> tuple[set[str], set[str]]:
    """Of the comma and the point: those that some cell surely uses for decimals, and those for thousands."""
    decimal, thousands = set[str](), set[str]()
    for cell in cells:
        if not could_be_thousands(cell) and parse_number(number := ungrouped(cell)) is not None:
            decimal.update({",", "."} & set(number))
            thousands.update({",", "."} & set(cell) - set(number))
    return decimal, thousands


def ungrouped(text: str) -> str:
    """A number without the marks between its thousands, if they can be nothing else: ``1,456.5``."""
    found = _GROUPED.fullmatch(plain(text))
    return found[0].replace(found[1], "") if found and not could_be_thousands(text) else text


def parse_age(text: str | None, description: dict[str, Any]) -> tuple[float, float] | None:
    """The least and the greatest age in years that ``text`` allows, which differ for ``89+`` and ``>89``.

    A range, or a code such as −1 or 999, is unknown.
    """
    units = str(description.get("Units", "year")).strip().casefold().removesuffix("s")
    if units not in _UNITS_A_YEAR:
        raise DatasetError(
            f"The Units of age, '{description['Units']}', must be years, months, weeks or days."
        )
    if not (found := _AGE.fullmatch(plain(text).casefold())):
        return None
    number, units = parse_number(found["number"].replace(",", ".")), found["unit"] or units
    if not number or units not in _UNITS_A_YEAR:
        return None
    years, is_capped = number / _UNITS_A_YEAR[units], found["over"] or found["plus"]
    # Data are made anonymous by capping the oldest ages. "65+" is a range like any other.
    if years > OLDEST or (is_capped and years < 85):
        return None
    if found["over"] == ">" and years % 1 == 0:  # In whole years, over 89 is 90 or more.
        years += 1
    return years, OLDEST if is_capped else years


def parse_tesla(text: str) -> float | None:
    """A field strength, as in ``1.5``, ``3T`` or ``3 Tesla MRI``."""
    return parse_number(text.casefold().partition("t")[0].strip())


def day_comes_first(cells: Iterable[str]) -> bool | None:
    """Whether a column's dates begin with the day, as ``14/01/2010`` does. None if they do not settle it."""
    found = list(filter(None, map(_DAY_AND_MONTH.match, cells)))
    day_first, month_first = (any(int(date[place]) > 12 for date in found) for place in (1, 3))
    return None if day_first == month_first else day_first


def parse_date(text: str | None, day_first: bool | None = None) -> tuple[float, float] | None:
    """Days since the year 1, read with the day first and with the month first. None if it is no date."""
    text = plain(text)
    with suppress(ValueError):
        return (_days(datetime.fromisoformat(text)),) * 2
    if re.fullmatch(r"[345]\d{4}(\.\d+)?", text):  # a spreadsheet's number for a day from 1982 to 2064
        return (_days(datetime(1899, 12, 30)) + float(text),) * 2
    if re.match(r"\d\d-\d\d-\d\d\b", text):  # The year may be at either end.
        return None
    if not re.match(r"(\d+(st|nd|rd|th)?|[^\W\d]{3,})([\s,./-]+(\d+(st|nd|rd|th)?|[^\W\d]{3,})){2}", text):
        return None
    from dateutil import parser

    numeric = _DAY_AND_MONTH.match(text)
    if not numeric or numeric[2] == ".":  # Nobody who writes points puts the month first.
        day_first = bool(numeric)
    try:
        first, second = (
            _days(parser.parse(text, dayfirst=guess if day_first is None else day_first, ignoretz=True))
            for guess in (True, False)
        )
    except (ValueError, OverflowError):
        return None
    return first, second


def _days(moment: datetime) -> float:
    return (moment.replace(tzinfo=None) - datetime.min) / timedelta(days=1)


def plain(text: str | None) -> str:
    """Text that looks alike is made equal: accents, wide letters, no-break spaces and the minus sign."""
    return unicodedata.normalize("NFKC", text or "").replace("−", "-")


def parse_sex(text: str | None, description: dict[str, Any]) -> str | None:
    """``M``, ``F`` or None. A code counts only if the column's ``Levels`` explain it."""
    if text is None:
        return None
    return _SEXES.get(level(text, description).casefold()) or _SEXES.get(text.casefold())


def level(text: str, description: dict[str, Any]) -> str:
    """What the column's ``Levels`` call the value, or the value itself."""
    levels = description.get("Levels")
    for code, meaning in levels.items() if isinstance(levels, dict) else ():
        if same_value(code, text):
            return str(meaning.get("Description", text) if isinstance(meaning, dict) else meaning).strip()
    return text


def same_value(first: str, second: str) -> bool:
    """Equal as numbers, or as text in any letter case."""
    return value_key(first) == value_key(second)


def value_key(text: str) -> float | str:
    """What all spellings of one value share."""
    number = parse_number(text)
    return plain(text).casefold() if number is None else number
