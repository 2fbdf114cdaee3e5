"""The evaluation page: one offline HTML file, built from the tables in an evaluation folder."""

import base64
import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from adflow.cohort.confounds import confound_warning
from adflow.evaluation.estimates import truth_of
from adflow.evaluation.headline import lead
from adflow.evaluation.metrics import ALL, ERRORS, MEASURES, POOLED, WITHIN
from adflow.evaluation.results import PAGE, Results
from adflow.evaluation.scoring import TEST
from adflow.imaging.image import load_image
from adflow.models.folder import MODEL
from adflow.models.source import OVERLAP_UNKNOWN
from adflow.reports.evaluation import figures
from adflow.reports.page import write_page

_REGIONS_SHOWN = 8
_POOLING = (
    "Pooled rows test each person once. Their intervals allow for the training people that the trials share. "
    "If whole sites were held out, read the AUC within sites instead: the pooled one is then too low."
)
SALIENCY_NOTE = "Averaged over each class's test scans: where a network looks, not where disease is."
_THREE_CLASSES = (
    "With CN, MCI and AD split by person, as here, accuracy is usually far below that of Parmar & Walden."
)


@dataclass(frozen=True)
class PagePart:
    title: str
    note: str
    rows: list[dict[str, str]]
    png: str
    trials: list[dict[str, str]]
    """The rows of single trials, if there are several. They are folded away."""


def write_evaluation_page(results: Results) -> Path:
    # Class names are users' text: a dollar sign in one is not mathematics.
    with matplotlib.rc_context({"text.parse_math": False}):
        parts = {name: list(_parts(results, name)) for name in results.models}
    leads = {name: lead(results, name) for name in results.models}
    content = {"dataset": results.dataset, "models": results.models, "leads": leads, "parts": parts}
    return write_page(results.folder / PAGE, "evaluation.html", **content)


def _parts(results: Results, model: str) -> Iterator[PagePart]:
    note = f"{_who_is_tested(results, model)} The baselines are linear models on the same splits."
    headline = results.table("headline", model)
    measure = headline["measure"].iloc[0]
    headline = headline.rename(columns=lambda name: name.replace("estimate", measure))
    yield _part("The model beside its baselines", note, headline, ["method", "people", measure, "within"])
    yield from (_errors if results.models[model]["target"] else _scores)(results, model)
    yield from _by_age(results, model)
    yield from _details(results, model)


def _who_is_tested(results: Results, model: str) -> str:
    same_dataset = results.models[model]["trained_on"] == results.dataset
    return "People who neither trained nor validated the model." if same_dataset else OVERLAP_UNKNOWN


def _errors(results: Results, model: str) -> Iterator[PagePart]:
    metrics, predictions = (results.table(name, model) for name in ("metrics", "predictions"))
    note = "The mean absolute error (mae), its root mean square (rmse) and R²."
    yield _part(
        "Test set", note, metrics[metrics["scope"] == TEST], ["trial", "method", "people", "scans", *ERRORS]
    )
    if len(differences := results.table("error_differences", model)):
        columns = ["trial", "other_model", "other_method", "mae", "other_mae", "difference"]
        yield _part("Differences in error", "Below 0, the model has the smaller error.", differences, columns)
    test = predictions[predictions["role"] == TEST]
    points = test.assign(truth=truth_of(test), estimate=test["predicted"].astype(float))
    figure = figures.estimate_figure(points, results.models[model]["target"])
    yield _part("Estimates", "Test scans of all trials.", figure=figure)


def _scores(results: Results, model: str) -> Iterator[PagePart]:
    metrics, summary = results.table("metrics", model), results.table("summary", model)
    overall = metrics[metrics["class"] == ALL]
    test, several = overall[overall["scope"] == TEST], summary["trials"].max() > 1
    is_pooled = test["trial"].str.startswith(POOLED).any()
    if several and not is_pooled:
        means = summary[(summary["scope"] == TEST) & (summary["class"] == ALL)]
        yield _part(
            "Mean over trials", "Standard deviations are in brackets.", means, ["method", "trials", *MEASURES]
        )
    caution = _THREE_CLASSES if len(results.models[model]["classes"]) > 2 else ""
    yield _part(
        "Test set",
        f"Thresholds come from validation data. {_POOLING if is_pooled else ''} {caution}",
        test,
        ["trial", "method", "people", "scans", *MEASURES],
    )
    if len(delong := results.table("delong", model)):
        yield _part(
            "DeLong's test",
            "The model's AUC against that of each other method. P is not corrected for multiple tests.",
            delong,
        )
    if len(roc := results.table("roc", model)):
        note = "The trials' test sets are pooled." if is_pooled else "A line for each trial."
        yield _part("ROC curves", note, figure=figures.roc_figure(_pooled_if_any(roc)))
    each = summary[(summary["scope"] == TEST) & (summary["class"] != ALL)]
    own = metrics[(metrics["scope"] == TEST) & (metrics["class"] != ALL) & (metrics["method"] == MODEL)]
    columns = ["trial", "class", *MEASURES, "precision", "f1"]
    yield _part(
        "Each class against the rest",
        "On the test sets. The table shows only the model, and the figure every method.",
        own,
        columns,
        figures.class_figure(each),
    )
    confusion = _pooled_if_any(results.table("confusion", model))
    networks = confusion[(confusion["role"] == TEST) & ~confusion["method"].str.startswith("baseline")]
    figure = figures.confusion_figure(networks, results.models[model]["classes"])
    yield _part("Confusion and misclassification", "Test scans, summed over trials.", figure=figure)
    yield _part(
        "Optimistic scores",
        "As in the papers: with a threshold chosen on the test set, or with validation people included. "
        "These overstate accuracy on new people.",
        overall[(overall["scope"] != TEST) & ~overall["method"].str.startswith("baseline")],
        ["trial", "method", "scope", "people", *MEASURES],
    )


def _by_age(results: Results, model: str) -> Iterator[PagePart]:
    if not len(bands := results.table("age_bands", model)):
        return
    yield _part(
        "Errors by age",
        "The model on test scans. A false alarm is a control who is predicted to be in another class.",
        _pooled_if_any(bands[bands["method"] == MODEL]),
        ["trial", "ages", "controls", "false_alarms", "false_alarm_rate", "cases", "found", "sensitivity"],
    )
    if len(trend := results.table("age_trend", model)):
        yield _part(
            "The controls' score by age",
            "A method whose log odds rise among healthy people mistakes age for disease. "
            "Train with --set age.adjust=true to remove that.",
            _pooled_if_any(trend),
            ["trial", "method", "controls", "log_odds_per_decade"],
        )


def _details(results: Results, model: str) -> Iterator[PagePart]:
    if len(groups := results.table("groups", model)):
        columns = ["column", "value", "trial", "method", "people", *MEASURES, *ERRORS]
        note = f"Test sets. An AUC {WITHIN} compares only scans that share a value."
        yield _part("By group", note, groups.sort_values(["column", "value"], kind="stable"), columns)
    if entries := [entry for entry in results.maps if entry["model"] == model]:
        maps = {f"{e['method']}: {e['class']}": load_image(results.folder / e["file"]) for e in entries}
        yield _part("Saliency", SALIENCY_NOTE, figure=figures.saliency_figure(maps))
    if len(regions := results.table("saliency_regions", model)):
        note = (
            "Density is a region's mean saliency, divided by the mean of all regions. "
            "Where the direction is below 0, less tissue raises the score."
        )
        densest = regions[regions["rank"] <= _REGIONS_SHOWN]
        yield _part(
            "Densest regions",
            note,
            densest,
            ["method", "class", "rank", "region", "density", "share", "direction"],
        )
    if len(found := results.table("confounds", model)):
        yield _part(
            "Possible confounds",
            confound_warning(found.to_dict("records"), results.models[model]["target"] or "the class"),
            found,
        )
    yield _part("Cohort", "One scan a person, training people included.", results.table("cohort", model))
    if len(left_out := results.table("left_out", model)):
        yield _part("Left out", "left_out.tsv names them.", left_out, ["trial", "reason", "count"])
    if len(curves := results.table("learning_curves", model)):
        yield _part(
            "Learning curves", "A line for each trial and fold.", figure=figures.learning_figure(curves)
        )


def _pooled_if_any(frame: pd.DataFrame) -> pd.DataFrame:
    pooled = frame["trial"].str.startswith(POOLED)
    return frame[pooled] if pooled.any() else frame


def _part(
    title: str,
    note: str,
    table: pd.DataFrame | None = None,
    columns: list[str] | None = None,
    figure: Figure | None = None,
) -> PagePart:
    rows: list[dict[str, str]] = []
    trials: list[dict[str, str]] = []
    if table is not None:
        shown = [
            column for column in columns or table.columns if column in table and table[column].notna().any()
        ]
        numbered = {trial for trial in table.get("trial", ()) if trial.isdigit()}
        for row in table.to_dict("records"):
            is_folded = len(numbered) > 1 and row["trial"] in numbered
            (trials if is_folded else rows).append({column: cell(row, column) for column in shown})
    return PagePart(title, note, rows, as_png(figure) if figure else "", trials)


def as_png(figure: Figure) -> str:
    """In base 64, to embed in a page."""
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=90)
    return base64.b64encode(picture.getvalue()).decode()


def cell(row: dict[Any, Any], column: str) -> str:
    """A number with its interval or standard deviation, if the row has one."""
    value = row[column]
    if pd.isna(value):
        return "–"
    if not isinstance(value, float):
        return str(value)
    if pd.notna(row.get(f"{column}_low")):
        return f"{value:z.2f} ({row[f'{column}_low']:z.2f}–{row[f'{column}_high']:z.2f})"
    if pd.notna(row.get(f"{column}_sd")):
        return f"{value:z.2f} ({row[f'{column}_sd']:z.2f})"
    return f"{value:.2g}" if column in ("p", "share") else f"{value:z.2f}"
