"""``group.html``: every scan in one table, those that need a look first, and the group's figures."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from adflow.bids import names
from adflow.bids.description import output_origin
from adflow.bids.names import Scan
from adflow.bids.results import (
    TISSUE_VOLUMES,
    VERDICTS,
    Result,
    call_of,
    estimate_of,
    probabilities,
    with_private,
)
from adflow.bids.tsv import MISSING
from adflow.reports.change import summarise_rates
from adflow.reports.page import methods_html, write_page
from adflow.reports.results import read_predictions
from adflow.reports.scatter import volumes_against_age
from adflow.reports.slices import WHOLE_BRAIN, Figure, Volume, panels
from adflow.stats.analysis.files import AnalysisFiles
from adflow.stats.mean_maps import MeanMap
from adflow.stats.outliers import LEAST_FOR_OUTLIERS, OUTLYING_Z, QUALITY, key_numbers
from adflow.study.counts import count_scans
from adflow.study.ratings import read_result

PAGE = "group.html"


@dataclass(frozen=True)
class Group:
    results: Sequence[Result]
    ages: Mapping[Scan, int]
    """In whole years."""
    scanners: Mapping[Scan, Mapping[str, Any]]
    outliers: Mapping[Scan, list[str]]
    mean_maps: Sequence[MeanMap]
    notices: Sequence[str]
    rates: Sequence[dict[str, Any]] = ()
    """The rows of ``group_rates.tsv``."""
    keep_flagged: bool = False
    """Whether rates across a change of scanner or sequence are summarised too."""
    analyses: Mapping[AnalysisFiles, bool] = field(default_factory=dict)
    """Each with whether it is up to date. Only the private page lists them."""
    norms: Mapping[Scan, Mapping[str, str]] = field(default_factory=dict)
    """The rows of ``group_norms.tsv``."""


def write_group_page(folder: Path, out_dir: Path, group: Group) -> Path:
    """``folder`` is ``out_dir`` or its private folder. Links lead to a file in ``folder`` if there is one."""
    way_out = Path(os.path.relpath(out_dir, folder))

    def link(name: str) -> str:
        return quote(name if (folder / name).exists() else (way_out / name).as_posix())

    results, outliers = group.results, group.outliers
    verdicts, models = Counter(r.verdict for r in results), _models(out_dir, results)
    methods, references = methods_html(
        [out_dir, folder], [r.scan for r in results if r.processed], count_scans(results)
    )
    return write_page(
        folder / PAGE,
        "group.html",
        link=link,
        dataset=output_origin(out_dir).dataset,
        group=group,
        verdicts={verdict: verdicts[verdict] for verdict in VERDICTS},
        outliers=outliers,
        models=models,
        rows=[_row(result, group, models) for result in _worst_first(results, outliers)],
        reports={file.stem: link(file.name) for file in out_dir.glob("sub-*.html")},
        limits={"z": OUTLYING_Z, "scans": LEAST_FOR_OUTLIERS},
        plots=volumes_against_age(results, group.ages),
        mean_maps=[_mean_figure(mean, sum(r.usable for r in results)) for mean in group.mean_maps],
        rates=summarise_rates(group.rates, group.keep_flagged),
        methods=methods,
        references=references,
    )


def _mean_figure(mean: MeanMap, usable: int) -> Figure:
    caption = f"The mean of {mean.scans} of the {usable} scans that did not fail."
    if mean.unreadable:
        caption += f" The maps of {mean.unreadable} are missing or damaged."
    title = dict(zip(names.TISSUES, TISSUE_VOLUMES, strict=True))[mean.tissue]
    return Figure(title, caption, panels(WHOLE_BRAIN[::2], Volume.open(mean.file).cut, white=1))


def _worst_first(results: Sequence[Result], outliers: Mapping[Scan, list[str]]) -> list[Result]:
    return sorted(
        results, key=lambda r: (r.usable, r.scan not in outliers, VERDICTS.index(r.verdict), r.scan.name)
    )


def _models(out_dir: Path, results: Sequence[Result]) -> dict[str, dict[str, Any]]:
    """For each model: what its first scan's sidecar says, the classes to list, and counts of outcomes."""
    models: dict[str, dict[str, Any]] = {}
    for result in results:
        for index, row in enumerate(result.predictions):
            if row["model"] not in models:
                stored = read_result(out_dir, result.scan)  # It has the names that the sidecars use.
                stored = with_private(stored, result.private) if result.private else stored
                about = read_predictions(out_dir, stored)[index].about
                models[row["model"]] = {"about": about, "classes": [], "counts": Counter()}
            model, classes = models[row["model"]], list(probabilities(row))
            model["counts"][_outcome(row) if estimate_of(row) is None else f"{row['target']} estimated"] += 1
            model["classes"] = model["classes"] or (classes[1:] if len(classes) == 2 else classes)
    return models


def _row(result: Result, group: Group, models: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    rows, predictions = {row["model"]: row for row in result.predictions}, []
    for name, model in models.items():
        known = probabilities(rows.get(name, {}))
        outcome = _outcome(rows[name]) if name in rows else None
        predictions.append((outcome, [known.get(label) for label in model["classes"]]))
    scanner, numbers = group.scanners[result.scan], key_numbers(result)
    percentile = group.norms.get(result.scan, {}).get("hippocampus_percentile", MISSING)
    return {
        "result": result,
        "rank": VERDICTS.index(result.verdict),
        "predictions": predictions,
        "numbers": {
            name: value if result.usable or name in QUALITY else None for name, value in numbers.items()
        },
        "percentile": float(percentile) if result.usable and percentile != MISSING else None,
        "scanner": " ".join(
            str(scanner[key]) for key in ("manufacturer", "scanner_model") if scanner.get(key)
        ),
        "tesla": scanner.get("field_strength"),
    }


def _outcome(row: dict[str, str]) -> str:
    return (
        call_of(row)
        if row["status"] == "ok"
        else f"none ({row['status'].replace('_', ' ').replace('qc', 'QC')})"
    )
