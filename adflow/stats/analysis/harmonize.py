"""ComBat (Johnson et al. 2007; Fortin et al. 2018) on regional measures, for export.

No test uses its result: with 30 sites of four, 10% of such p-values were under 0.05 by chance.
"""

import io
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from neuroCombat import neuroCombat

from adflow.errors import DatasetError
from adflow.stats.analysis.design import Design, design_matrix, independent_columns

_LEAST_FOR_PRIOR = 10


@dataclass(frozen=True, eq=False)
class Harmonized:
    values: pd.DataFrame
    """Never for the shared folder: with the raw values they give away each person's row of the design."""
    sites: list[dict[str, Any]]
    """What was taken from each region at each site."""


def harmonize(values: pd.DataFrame, design: Design, column: str) -> Harmonized:
    """Remove each site's shift and spread from ``values``, and keep the other terms' effects."""
    sample = design.sample
    site = next((coding for variable, coding in sample.codings.items() if variable.column == column), None)
    if site is None:
        raise DatasetError(f"--harmonize needs two sites of at least 3 people, and '{column}' has only one.")
    others = [term for term in design.terms if all(variable.column != column for variable in term)]
    if values.columns.empty:
        raise DatasetError("--harmonize needs a measure that everyone has.")
    count = len(site.levels)
    matrix = np.column_stack([np.eye(count)[site.values], design_matrix(sample, others)])
    kept = pd.DataFrame(matrix[:, independent_columns(matrix)[count:]]).rename(columns=str)
    # Empirical Bayes learns a site's typical effect from the other measures, so it needs several.
    borrows = values.shape[1] >= _LEAST_FOR_PRIOR
    with redirect_stdout(io.StringIO()), np.errstate(all="ignore"):
        fit = neuroCombat(
            values.to_numpy().T, kept.assign(site=site.values), "site", None, list(kept), borrows
        )
    if not np.isfinite(fit["data"]).all():
        raise DatasetError("ComBat cannot be estimated: a measure is the same for everyone at one site.")
    estimates = fit["estimates"]
    shifts = estimates["gamma.star"] * np.sqrt(estimates["var.pooled"]).T
    spreads = np.sqrt(estimates["delta.star"])
    rows = [
        {"site": name, "region": region, "shift_ml": shifts[i, j], "spread": spreads[i, j]}
        for i, name in enumerate(site.levels)
        for j, region in enumerate(values)
    ]
    return Harmonized(pd.DataFrame(fit["data"].T, values.index, values.columns), rows)
