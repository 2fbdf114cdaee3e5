"""The one figure that an evaluation leads with: each method's AUC, or its mean error, over all trials."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from adflow.evaluation.estimates import truth_of
from adflow.evaluation.metrics import POOLED, Classes, Rows, auc_of, auc_within
from adflow.evaluation.results import Results
from adflow.models.folder import MODEL
from adflow.models.trained import VOTE
from adflow.stats.inference import Auc, errors, interval_columns, mean_auc

_FEWEST_AT_A_SITE = 5
"""On average. Smaller groups, such as families, hold too few pairs to compare, and do not shift the score."""
_MEASURES = {"auc": "AUC", "mae": "mean absolute error"}


def headline_rows(
    test: pd.DataFrame, classes: Classes, column: str | None, groups: Mapping[str, str | None]
) -> Rows:
    """A row for each method. If whole values of ``column`` were held out, ``groups`` has each scan's."""
    for method, frame in test[test["method"] != VOTE].groupby("method", sort=False):
        is_pooled = frame["trial"].str.startswith(POOLED)
        trials = frame[~is_pooled]
        row = {"method": method, "people": trials["person"].nunique(), "trials": trials["trial"].nunique()}
        if not classes:
            error = errors(trials["predicted"], truth_of(trials), trials["person"])["mae"]
            yield row | {"measure": "mae"} | interval_columns({"estimate": error})
            continue
        # Each repeat of a cross-validation counts once, or else each trial.
        parts = [part for _, part in (frame[is_pooled] if is_pooled.any() else trials).groupby("trial")]
        if column and row["people"] >= _FEWEST_AT_A_SITE * trials["scan"].map(groups).nunique():
            area = mean_auc([auc_within(part, classes, groups, widen=False) for part in parts])
            row["within"] = column
        else:
            area = mean_auc([auc_of(part, classes, widen=False) for part in parts])
        yield row | {"measure": "auc"} | interval_columns({"estimate": _over_trials(area, trials).interval})


def lead(results: Results, model: str) -> str:
    """The model's figure, in a sentence."""
    row = results.table("headline", model).set_index("method").loc[MODEL].to_dict()
    measure, within = _MEASURES[row["measure"]], row.get("within")
    if isinstance(within, str) and np.isnan(row["estimate"]):
        return f"No AUC: no {within} has two classes, so the model may only tell one {within} from another."
    if isinstance(within, str):
        measure += f" within each held-out {within}"
    trials = f", over {row['trials']} trials" if row["trials"] > 1 else ""
    return f"{measure} {_figure(row, '95% interval ')} in {row['people']} people{trials}."


def summary(results: Results) -> str:
    """For the terminal: each model's sentence, and the same figure for its networks and baselines."""
    lines = []
    for model in results.models:
        rows = results.table("headline", model).to_dict("records")
        width = max(len(row["method"]) for row in rows)
        lines.append(f"{model}: {lead(results, model)}")
        everyone = max(row["people"] for row in rows)
        for row in (row for row in rows if row["method"] != MODEL):
            fewer = f" in {row['people']} people" if row["people"] < everyone else ""
            lines.append(f"  {row['method']:{width}}  {_figure(row)}{fewer}")
    return "\n".join(lines)


def _over_trials(area: Auc, trials: pd.DataFrame) -> Auc:
    """Where trials test different people, each trial has learned from those whom the others test."""
    tested = trials.groupby("trial")["person"].agg(frozenset)
    return area.cross_validated() if tested.nunique() > 1 else area


def _figure(row: Mapping[Any, Any], label: str = "") -> str:
    style = ".2f" if row["measure"] == "auc" else ".3g"
    value, low, high = (row[name] for name in ("estimate", "estimate_low", "estimate_high"))
    if np.isnan(value):
        return "n/a"
    interval = (
        "too few people for an interval" if np.isnan(low) else f"{label}{low:{style}} to {high:{style}}"
    )
    return f"{value:{style}} ({interval})"
