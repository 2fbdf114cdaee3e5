"""The tables of a model that estimates a number, from its predictions."""

import pandas as pd

from adflow.bids.tsv import MISSING
from adflow.cohort.values import parse_number
from adflow.evaluation.metrics import ALL, Rows
from adflow.evaluation.scoring import TEST
from adflow.stats.inference import errors, interval_columns, mean_interval


def error_rows(predictions: pd.DataFrame) -> Rows:
    """For each trial and method, on the test set and on validation people."""
    for (trial, method, role), frame in predictions.groupby(["trial", "method", "role"], sort=False):
        scope = role if role == TEST else f"{role} (optimistic)"
        yield {"trial": trial, "method": method, "scope": scope, "class": ALL} | _errors(frame)


def group_error_rows(test: pd.DataFrame, column: str, values: dict[str, str | None]) -> Rows:
    """The same within each value of a column. ``values`` holds each scan's."""
    groups = test["scan"].map(values).fillna(MISSING)
    for (trial, method, value), frame in test.groupby(["trial", "method", groups], sort=False):
        yield {"trial": trial, "method": method, "column": column, "value": value} | _errors(frame)


def difference_rows(first: pd.DataFrame, second: pd.DataFrame) -> Rows:
    """In each trial, by how much the first method's mean error exceeds the second's on the same scans."""
    both = first.merge(second, on=["trial", "scan", "person"], suffixes=("", "_other"))
    for trial, frame in both.groupby("trial", sort=False):
        one, other = (abs(frame[c].astype(float) - truth_of(frame)) for c in ("predicted", "predicted_other"))
        row = {"trial": trial, "shared_people": frame["person"].nunique()}
        difference = interval_columns({"difference": mean_interval(one - other, frame["person"])})
        yield row | {"mae": one.mean(), "other_mae": other.mean()} | difference


def truth_of(frame: pd.DataFrame) -> pd.Series:
    return frame["label"].map(parse_number)


def _errors(frame: pd.DataFrame) -> dict[str, float]:
    sizes = {"people": frame["person"].nunique(), "scans": len(frame)}
    return sizes | interval_columns(errors(frame["predicted"], truth_of(frame), frame["person"]))
