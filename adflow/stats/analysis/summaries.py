"""What a paper shows beside the tests: who took part, and the adjusted values by group."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from adflow.cohort.tables import Row
from adflow.cohort.values import parse_number
from adflow.stats.analysis.design import Design
from adflow.stats.analysis.formula import Variable
from adflow.stats.analysis.regions import Block, interval
from adflow.stats.characteristics import USUAL_COLUMNS, characteristic_rows

EVERYONE = "All"
FOLLOW_UP = "follow_up_years"
MEAN_COLUMNS = ("region", "group", "people", "mean", "ci_low", "ci_high")
VALUE_COLUMNS = ("region", "group", "slope_value", "adjusted", "fitted")


def shown_variables(design: Design) -> tuple[Variable | None, Variable | None]:
    """Of the first tested term: the variable that makes groups, and the one that has a slope."""
    term, codings = design.contrasts[0].term, design.sample.codings
    grouping = next((variable for variable in term if codings[variable].levels), None)
    return grouping, next((variable for variable in term if not codings[variable].levels), None)


def _groups(design: Design) -> Iterator[tuple[str, np.ndarray, dict[Variable, float]]]:
    """Each group's name, who belongs to it, and the value that says so."""
    if not (variable := shown_variables(design)[0]):
        yield EVERYONE, np.ones(len(design.matrix), bool), {}
        return
    coding = design.sample.codings[variable]
    for level in sorted(coding.levels, key=lambda level: level == "AD"):  # AD comes last, after MCI.
        index = coding.levels.index(level)
        yield level, coding.values == index, {variable: index}


def participant_rows(design: Design, people: Sequence[Row]) -> list[dict[str, Any]]:
    """A row for each characteristic, and a column for each group. ``people`` are the design's."""
    grouping, rows = shown_variables(design)[0], [dict(row) for row in people]
    categories = set()
    for variable, coding in design.sample.codings.items():
        if coding.levels:  # as the model spells them
            categories.add(variable.column)
            for row, level in zip(rows, coding.values, strict=True):
                row[variable.column] = coding.levels[level]
    groups = {
        f"{name} (n = {members.sum()})": [rows[index] for index in np.flatnonzero(members)]
        for name, members, _ in _groups(design)
    }
    columns = dict.fromkeys([*USUAL_COLUMNS, *(v.column for v in design.sample.codings), FOLLOW_UP])
    columns.pop(grouping.column if grouping else "", None)
    table: dict[str, dict[str, Any]] = {}
    for cell in characteristic_rows(groups, list(columns), categories, equal_variances=False):
        name, group = cell["characteristic"], cell["group"]
        row = table.setdefault(name, {"characteristic": name, **dict.fromkeys(groups)})
        known = f" (n = {cell['n']})" if cell["n"] < len(groups[group]) else ""
        row |= {group: cell["summary"] + known, "test": cell.get("test"), "p": cell.get("p")}
    del table["people"]  # The headings have the numbers.
    return list(table.values())


def mean_rows(block: Block) -> Iterator[dict[str, Any]]:
    """Each group's mean, had it everyone's covariates."""
    for group, members, fixed in _groups(block.design):
        means = interval(block.design.test(block.design.mean_row(fixed)), block.values)
        for name, numbers in zip(block.names, means.T, strict=True):
            yield dict(zip(MEAN_COLUMNS, (name, group, members.sum(), *numbers), strict=True))


def value_rows(block: Block, people: Sequence[Row]) -> Iterator[dict[str, Any]]:
    """Each person's value, had they everyone's covariates. They are sorted, and name nobody.

    ``people`` are those of the block's design.
    """
    design, sloped = block.design, shown_variables(block.design)[1]
    test = design.test(design.contrasts[0].weights)
    residuals = test.residuals(block.values) / test.row_scale[:, None]
    cells = np.array([parse_number(row[sloped.column]) if sloped else np.nan for row in people], float)

    def mean(fixed: dict[Variable, float]) -> np.ndarray:
        return design.test(design.mean_row(fixed)).estimate(block.values)[0]

    for group, members, fixed in _groups(design):
        if sloped:
            at_zero, at_one = mean(fixed | {sloped: 0}), mean(fixed | {sloped: 1})
            fitted = at_zero + np.outer(design.sample.codings[sloped].values, at_one - at_zero)
        else:
            fitted = np.broadcast_to(mean(fixed), residuals.shape)
        for name, own, rest in zip(block.names, fitted[members].T, residuals[members].T, strict=True):
            for adjusted, cell, predicted in sorted(zip(own + rest, cells[members], own, strict=True)):
                yield dict(zip(VALUE_COLUMNS, (name, group, cell, adjusted, predicted), strict=True))
