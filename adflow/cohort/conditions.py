"""Selecting rows (``age >= 60``) and turning labels into classes."""

import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from adflow.cohort.columns import column_key
from adflow.cohort.tables import PREFIXES, Row
from adflow.cohort.values import parse_number, parse_sex, same_value
from adflow.errors import DatasetError

_ORDERS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_SPELLINGS = {
    **dict.fromkeys(("cn", "nl", "mci to nl"), "CN"),
    **dict.fromkeys(("mci", "emci", "lmci", "nl to mci", "dementia to mci"), "MCI"),
    **dict.fromkeys(("ad", "dementia", "mci to dementia", "nl to dementia"), "AD"),
}
"""ADNI's diagnoses."""
_DIAGNOSIS = re.compile(r"diag|(^|_)dx|group|status|label|class|condition")
_PREFIXES = PREFIXES | {"scan": "sub-"}
_CONTROLS = re.compile(r"cn|nl|hc|nc|controls?|healthy|normal|non-?demented")
"""Labels, in lower case, of the group that the others are compared with."""


@dataclass(frozen=True)
class Condition:
    column: str
    relation: str
    value: str
    text: str = field(default="", compare=False)
    """As the user wrote it."""

    @classmethod
    def parse(cls, text: str) -> "Condition":
        found = re.fullmatch(r"([^<>=!]*)(<=|>=|!=|==|=|<|>)([^<>=!]+)", text)
        if not found or (found[2] in _ORDERS and parse_number(found[3].strip()) is None):
            raise DatasetError(f"'{text}' is not one condition, such as 'age >= 60' or 'site == A|B'.")
        return cls(column_key(found[1]), found[2], found[3].strip(), text)

    @property
    def values(self) -> list[str]:
        """Those that a cell must be, or must not be, one of."""
        return [] if self.relation in _ORDERS else [value.strip(" '\"") for value in self.value.split("|")]

    @property
    def names_people(self) -> bool:
        return self.column in ("participant_id", "scan")

    def unknown_values(self, cells: Iterable[str | None]) -> list[str]:
        """The values that none of the cells has, such as a mistyped identifier."""
        known = set(filter(None, cells))
        return [value for value in self.values if not any(self._means(cell, value) for cell in known)]

    def is_met(self, row: Row) -> bool:
        return self.holds(row.get(self.column))

    def holds(self, cell: str | None) -> bool:
        """A missing value meets no condition."""
        if cell is None:
            return False
        if self.relation in _ORDERS:
            number = parse_number(cell.removesuffix("+"))
            return number is not None and _ORDERS[self.relation](number, parse_number(self.value) or 0)
        equal = any(self._means(cell, option) for option in self.values)
        return equal != (self.relation == "!=")

    def _means(self, cell: str, option: str) -> bool:
        """``MCI`` includes ``LMCI``, as it does for classes; ``female`` is ``F``; ``07`` is ``sub-07``."""
        if prefix := _PREFIXES.get(self.column):
            return cell == prefix + option.removeprefix(prefix)
        if self.column == "sex":
            return cell == parse_sex(option, {})
        return _spelt_as(cell, option, self.column)


def is_control(label: str) -> bool:
    return bool(_CONTROLS.fullmatch(label.casefold()))


def controls_first(labels: Iterable[str], then: Sequence[str] = ()) -> list[str]:
    """The different labels: the controls, those in ``then``, and the rest by number or name."""

    def place(name: str) -> tuple[bool, int, float, str]:
        return not is_control(name), [*then, name].index(name), parse_number(name) or 0, name

    return sorted(set(labels), key=place)


def class_of(
    label: str, merge: Mapping[str, Sequence[str]], classes: Sequence[str], column: str = "diagnosis"
) -> str:
    """A label of ``column`` after merging, spelt as in ``classes`` if it is one of them."""
    merged = [name for name, members in merge.items() if any(_is_member(label, m, column) for m in members)]
    if len(merged) > 1:
        raise DatasetError(f"The label '{label}' is merged into both {merged[0]} and {merged[1]}.")
    standard = _standard(label, column)
    for candidate in merged or (label, standard):
        if known := next((name for name in classes if same_value(name, candidate)), None):
            return known
    return merged[0] if merged else standard


def _is_member(label: str, member: str, column: str) -> bool:
    """A member is a label, or a comparison such as ``>= 50``."""
    if member.lstrip().startswith(("<", ">", "=", "!")):
        return replace(Condition.parse(member), column=column).holds(label)
    return _spelt_as(label, member, column)


def _spelt_as(label: str, name: str, column: str) -> bool:
    return same_value(label, name) or same_value(_standard(label, column), name)


def _standard(label: str, column: str) -> str:
    """ADNI's spellings belong to the diagnosis alone: the site or country ``NL`` is not ``CN``."""
    return _SPELLINGS.get(label.casefold(), label) if _DIAGNOSIS.search(column) else label
