"""Finding the columns of a table that predict people's classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from scipy.stats import contingency

from adflow.bids.methods import listed
from adflow.bids.names import SCAN_COLUMNS
from adflow.bids.tsv import MISSING
from adflow.cohort.columns import changes_between_visits, column_key, gives_a_time, is_code, is_site
from adflow.cohort.tables import Row
from adflow.cohort.values import parse_number

_MOST_LEVELS = 8


def confounds(people: Sequence[Row], classes: Sequence[str], label_column: str) -> list[dict[str, Any]]:
    """The columns that predict the class, the strongest first. ``people`` has one row for each person.

    A missing cell is a value like any other, and numbers with many values are cut into quarters. The test
    is chi-squared, with Bonferroni's correction over the columns, and the strength is Cramér's V.
    """
    if len(set(classes)) < 2:
        return []
    table = pd.DataFrame(people)
    table = table.drop(columns=[column_key(label_column), *SCAN_COLUMNS], errors="ignore").fillna(MISSING)
    labels, found = pd.Series(classes), []
    for column, cells in table.items():
        numbers = cells.map(parse_number).astype(float)
        is_measure = numbers.nunique() > _MOST_LEVELS and not is_code(str(column))
        values = pd.qcut(numbers, 4, labels=False, duplicates="drop").fillna(-1) if is_measure else cells
        if 1 < values.nunique() <= len(people) / 2:  # A column with more values is an identifier.
            counts = pd.crosstab(values, labels)
            p = contingency.chi2_contingency(counts).pvalue
            found.append({"column": column, "cramers_v": contingency.association(counts), "p": p})
    strong = [row | {"p": row["p"] * len(found)} for row in found if row["p"] * len(found) < 0.05]
    return sorted(strong, key=lambda row: -row["cramers_v"])


def confound_warning(rows: Sequence[Mapping[str, Any]], predicted: str = "the class") -> str:
    """What the rows of :func:`confounds` mean, with the advice that suits their columns."""
    columns = [row["column"] for row in rows]
    strengths = ", ".join(f"{row['column']} (Cramér's V {row['cramers_v']:.2f})" for row in rows)
    sentences = [f"These columns predict {predicted}: {strengths}."]
    scores = [name for name in columns if changes_between_visits(name) and not gives_a_time(name)]
    if scores:
        sentences.append(f"That is expected of {listed(scores)}.")
    if others := [name for name in columns if name not in scores]:
        sentences.append(
            f"A network may learn {listed(others, 'or')} in place of {predicted}. "
            "To check, evaluate with --by. To prevent it, narrow the cohort with --select."
        )
    if {"age", "sex"} & {*columns}:
        sentences.append("--match-years matches classes on age and sex.")
    if site := next(filter(is_site, columns), None):
        sentences.append(f"--set split.group_by={site} holds out each {site} whole.")
    return " ".join(sentences)
