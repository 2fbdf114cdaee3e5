"""Who takes part in an analysis, and how each column is coded for them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from adflow.bids.names import Scan
from adflow.cohort.columns import Kind, column_kind, is_site
from adflow.cohort.conditions import Condition, class_of, controls_first
from adflow.cohort.tables import Row
from adflow.cohort.values import parse_number, same_value
from adflow.errors import DatasetError
from adflow.stats.analysis.formula import SCANNER, LinearModel, Variable, variables_in
from adflow.study.selection import Selected

LEAST_PEOPLE = 3
MOST_GROUPS = 6
_STAGES = ("EMCI", "LMCI")

KindOf = Callable[[str, Sequence[str]], Kind]


@dataclass(frozen=True, eq=False)
class Coding:
    values: np.ndarray
    """For each person, a number minus the mean, or the index of a level."""
    levels: list[str]
    """The reference first. Empty for a number."""
    is_site: bool = False

    @property
    def sizes(self) -> dict[str, int]:
        return {level: int((self.values == index).sum()) for index, level in enumerate(self.levels)}


@dataclass(frozen=True, eq=False)
class Sample:
    scans: list[Scan]
    """One for each person."""
    codings: dict[Variable, Coding]
    unused: dict[str, str]
    """Columns that are not in the model after all, with the reason."""
    left_out: Counter[str]
    """Numbers of scans, by the reason. Their names would tell who has which label."""


@dataclass(frozen=True)
class _Candidate:
    scan: Scan
    cells: Row


def choose_sample(
    cells: Mapping[Scan, Row],
    model: LinearModel,
    conditions: Sequence[Condition] = (),
    kind: KindOf = column_kind,
    excluded: Mapping[str, int] | None = None,
) -> Sample:
    """Each person's first scan in ``cells`` that meets the conditions and has all of the model's columns.

    A standard covariate that most scans lack is dropped, rather than those scans. ``excluded`` counts the
    scans that are not even in ``cells``.
    """
    site, tested = model.site, variables_in(model.tests)
    selected = Selected([_Candidate(*item) for item in cells.items()]).meeting(conditions, "not selected")
    labelled = selected.having([variable.column for variable in tested]).rows
    unused = {
        name: "unknown for most scans"
        for name in sorted(model.optional)
        if 2 * sum(row.cells.get(name) is not None for row in labelled) < len(labelled)
    }
    variables = [variable for variable in model.variables if variable.column not in unused]
    selected = selected.having([variable.column for variable in variables], "no valid {}").one_scan_each()
    categories = {v for v in variables if _is_category(v, _texts(selected.rows, v), model, kind)}
    groupings = [v for v in variables if v in categories and (v in tested or v.column == site)]

    def code(variable: Variable) -> Coding:
        texts = _texts(selected.rows, variable)
        return (
            _categories(variable, texts, site, conditions)
            if variable in categories
            else _numbers(variable, texts)
        )

    # Leaving out one small group may make another small.
    while small := {scan for v in groupings for scan in _in_small_groups(selected.rows, code(v))}:
        selected = selected.keep(
            lambda row: row.scan not in small, f"in a group of fewer than {LEAST_PEOPLE}"
        )
    left_out = Counter(excluded or {}) + selected.counts
    if not selected.rows:
        raise DatasetError(f"No scan is left to analyse. Left out: {counts(left_out) or 'no usable scan'}.")
    codings = {variable: code(variable) for variable in variables}
    for variable in tested:
        _check_tested(variable, codings[variable], left_out)
    constant = [variable for variable, coding in codings.items() if not np.ptp(coding.values)]
    unused |= {str(variable): "the same for everyone" for variable in constant}
    unused |= {str(variable): "in no term with years" for variable in model.without_time}
    if SCANNER in model.optional:  # One scanner needs no remark.
        unused.pop(SCANNER, None)
    varying = {variable: coding for variable, coding in codings.items() if variable not in constant}
    return Sample([row.scan for row in selected.rows], varying, unused, left_out)


def counts(numbers: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({number})" for name, number in numbers.items())


def _texts(rows: Sequence[_Candidate], variable: Variable) -> list[str]:
    return [str(row.cells[variable.column]) for row in rows]


def _is_category(variable: Variable, texts: Sequence[str], model: LinearModel, kind: KindOf) -> bool:
    if variable.is_category or variable.column == model.site:
        return True
    if variable.is_category is None:
        few = variable.column == model.label and len(set(map(parse_number, texts))) <= MOST_GROUPS
        return kind(variable.column, texts) == "category" or few
    if word := next((text for text in texts if parse_number(text) is None), None):
        raise DatasetError(f"I({variable.column}) asks for numbers, but the column holds '{word}'.")
    return False


def _numbers(variable: Variable, texts: Sequence[str]) -> Coding:
    numbers = np.array([parse_number(text) for text in texts], float)
    powers = (numbers - numbers.mean()) ** variable.power
    return Coding(powers - powers.mean(), [])


def _categories(
    variable: Variable, texts: Sequence[str], site: str | None, conditions: Sequence[Condition]
) -> Coding:
    column, spellings = variable.column, dict[str, str]()
    # Both are MCI, unless the user chose both by name, or there is nobody else.
    named = [value for c in conditions if c.column == column and c.relation != "!=" for value in c.values]
    compares_stages = {*map(str.upper, named)} >= {*_STAGES} or {*map(str.upper, texts)} == {*_STAGES}
    for text in dict.fromkeys(texts):
        known = [*spellings.values(), *(_STAGES if compares_stages else ())]
        new = class_of(text, {}, known, column)
        spellings[text] = next((level for level in known if same_value(level, new)), new)
    levels = controls_first(spellings.values())
    indices = np.array([levels.index(spellings[text]) for text in texts], int)
    return Coding(indices, levels, column == site or is_site(column))


def _in_small_groups(rows: Sequence[_Candidate], coding: Coding) -> list[Scan]:
    sizes = np.bincount(coding.values)[coding.values]
    return [row.scan for row, size in zip(rows, sizes, strict=True) if size < LEAST_PEOPLE]


def _check_tested(variable: Variable, coding: Coding, left_out: Mapping[str, int]) -> None:
    if not np.ptp(coding.values):
        raise DatasetError(
            f"A test of '{variable}' needs different numbers, or two groups of at least {LEAST_PEOPLE} "
            f"people. Found: {counts({**coding.sizes, **left_out}) or 'one number'}."
        )
    if len(coding.levels) > MOST_GROUPS:
        raise DatasetError(
            f"A test of '{variable}' compares at most {MOST_GROUPS} groups, and there are "
            f"{len(coding.levels)}. Choose some with --select."
        )
