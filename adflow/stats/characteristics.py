"""The cohort table: groups side by side, with a test of each characteristic."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from adflow.cohort.columns import is_code
from adflow.cohort.tables import Row
from adflow.cohort.values import parse_number
from adflow.stats.inference import t_test

USUAL_COLUMNS = ("age", "sex", "education", "cdr", "mmse")
"""Described whenever the labels have them."""


def characteristic_rows(
    groups: Mapping[str, Sequence[Row]],
    columns: Sequence[str],
    categories: Container[str] = (),
    equal_variances: bool = True,
) -> Iterator[dict[str, Any]]:
    """A row for each column and group. Each row repeats the test between that column's groups.

    Codes such as ``site``, and the columns in ``categories``, are counted even if they hold numbers.
    ``equal_variances`` gives the tests that the papers use.
    """
    for name, people in groups.items():
        yield {"characteristic": "people", "group": name, "n": len(people), "summary": str(len(people))}
    for column in columns:
        cells = {name: [cell for row in rows if (cell := row.get(column))] for name, rows in groups.items()}
        cells = {name: values for name, values in cells.items() if values}
        numeric = all(parse_number(cell) is not None for values in cells.values() for cell in values)
        if numeric and column not in categories and not is_code(column):
            summaries, test = _numbers(list(cells.values()), equal_variances)
        else:
            summaries, test = _categories(list(cells.values()))
        for (name, values), summary in zip(cells.items(), summaries, strict=True):
            row = {"characteristic": column, "group": name, "n": len(values), "summary": summary}
            yield row | dict(zip(("test", "statistic", "p"), test, strict=False))


def _numbers(cells: list[list[str]], equal_variances: bool) -> tuple[list[str], tuple[Any, ...]]:
    groups = [[parse_number(cell) or 0 for cell in values] for values in cells]
    summaries = [
        f"{np.mean(g):.1f} ± {np.std(g, ddof=1):.1f}" if len(g) > 1 else f"{g[0]:.1f}" for g in groups
    ]
    return summaries, _test_means(groups, equal_variances)


def _test_means(groups: list[list[float]], equal_variances: bool) -> tuple[Any, ...]:
    """The test's name, statistic and p, or nothing if there can be none."""
    if len(groups) == 2:
        name = "Student's t" if equal_variances else "Welch's t"
        return name, *t_test(*groups, equal_variances=equal_variances)
    varies = [np.ptp(values) > 0 for values in groups]
    if len(groups) > 2 and equal_variances and any(varies):
        return "ANOVA F", *stats.f_oneway(*groups)
    if len(groups) > 2 and all(varies):
        result = stats.alexandergovern(*groups)
        return "Alexander-Govern", result.statistic, result.pvalue
    return ()


def _categories(cells: list[list[str]]) -> tuple[list[str], tuple[Any, ...]]:
    counts = [Counter(values) for values in cells]
    levels = sorted(set().union(*counts))
    # A colon keeps a code such as site 2 apart from its count.
    labels = {key: f"{key}:" if key[-1].isdigit() else key for key in levels}
    summaries = [
        ", ".join(f"{labels[key]} {c[key]} ({c[key] / c.total():.1%})" for key in levels) for c in counts
    ]
    if min(len(counts), len(levels)) < 2:
        return summaries, ()
    result = stats.chi2_contingency([[count[key] for key in levels] for count in counts], correction=False)
    return summaries, ("chi-squared", result.statistic, result.pvalue)
