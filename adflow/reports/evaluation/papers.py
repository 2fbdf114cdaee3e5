"""Evaluations laid out as the tables of Bae et al. (2020), and as the figures of Parmar & Walden."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from adflow.bids.tsv import write_tsv
from adflow.errors import DatasetError
from adflow.evaluation.compare import cohort_rows, trial_tests
from adflow.evaluation.metrics import ALL, MEASURES, POOLED
from adflow.evaluation.results import Results
from adflow.evaluation.scoring import TEST, VALIDATION
from adflow.files import atomic
from adflow.imaging.image import load_image
from adflow.models.folder import MODEL
from adflow.models.trained import VOTE
from adflow.reports.evaluation import figures
from adflow.reports.evaluation.page import SALIENCY_NOTE, PagePart, as_png, cell
from adflow.reports.page import NO_VALUE, write_page

Table = list[dict[str, str]]

_T_TESTS = "Trials share people, so the p of a t-test across trials is too small: it only describes."


@dataclass(frozen=True)
class Item:
    """A table or a figure of a paper."""

    file: str
    title: str
    note: str
    content: Table | Figure


def write_paper(paper: str, first_dir: Path, second_dir: Path, folder: Path) -> Path:
    """Write each table and figure as a file, and all of them as one page, which is returned."""
    name, make = {"bae2020": ("Bae et al. (2020)", _bae), "parmar": ("Parmar & Walden", _parmar)}[paper]
    first, second, parts = Results.read(first_dir), Results.read(second_dir), []
    if not all(facts["classes"] for results in (first, second) for facts in results.models.values()):
        raise DatasetError("Both papers are facts models that tell classes apart, not facts a --target.")
    with matplotlib.rc_context({"text.parse_math": False}):  # Class names are users' text.
        for item in list(make(first, second)):
            if isinstance(item.content, Figure):
                with atomic(folder / f"{item.file}.pdf") as partial:
                    item.content.savefig(partial, dpi=300)
                parts.append(PagePart(item.title, item.note, [], as_png(item.content), []))
            else:
                write_tsv(folder / f"{item.file}.tsv", item.content)
                parts.append(PagePart(item.title, item.note, item.content, "", []))
    return write_page(folder / "paper.html", "paper.html", paper=name, parts=parts)


def _bae(first: Results, second: Results) -> Iterator[Item]:
    one, other = _own_model(first, second), _own_model(second, first)
    within = {first.dataset: _trials(first, one), second.dataset: _trials(second, other)}
    between = {first.dataset: _trials(second, one), second.dataset: _trials(first, other)}
    note = f"Thresholds come from validation people, where the paper's came from the test set. {_T_TESTS}"
    both = " against ".join(within)
    yield Item(
        "table1",
        "Table 1. Tested within each dataset",
        note,
        [*_trial_table(within, "trained on"), *_t_rows(both, *within.values(), paired=False)],
    )
    tests = _t_rows(both, *between.values(), paired=False)
    for name in within:
        tests += _t_rows(f"{name}, within against between", within[name], between[name], paired=True)
    yield Item(
        "table2", "Table 2. Tested on the other dataset", note, [*_trial_table(between, "trained on"), *tests]
    )
    rows = pd.DataFrame(cohort_rows((first, one), (second, other), first.models[one]["classes"]))
    note = "Numbers are means ± standard deviations. The tests are Student's t and chi-squared."
    yield Item("table3", "Table 3. The people", note, _people_table(rows, list(within)))


def _parmar(single: Results, crossed: Results) -> Iterator[Item]:
    model = next(iter(single.models))
    classes, metrics = single.models[model]["classes"], single.table("metrics", model)
    roles = metrics["scope"].map({TEST: TEST, f"{VALIDATION} (optimistic)": VALIDATION})
    if metrics["trial"].nunique() > 1 or roles.nunique() < 2:
        raise DatasetError(f"'{single.folder.name}' must be of one split into training, validation and test.")
    metrics = metrics.assign(role=roles)[metrics["class"] != ALL]
    methods = [name for name in metrics["method"].unique() if not name.startswith("baseline")]
    networks = [name for name in methods if name not in (MODEL, VOTE)] or [MODEL]
    confusion = single.table("confusion", model)
    confusion = confusion[confusion["method"].isin(networks)]
    yield Item(
        "figure3",
        "Figure 3. Each network",
        "Validation people are on the left, and test people on the right. Only the test scores are unbiased.",
        figures.networks_figure(single.table("roc", model), metrics, confusion, classes),
    )
    yield Item(
        "figure4",
        "Figure 4. The ensembles beside each network",
        "On test people. The model averages the networks' probabilities; a vote has no AUC.",
        figures.class_figure(metrics[(metrics["role"] == TEST) & metrics["method"].isin(methods)]),
    )
    errors = figures.errors_figure(confusion[confusion["role"] == TEST], classes)
    yield Item("figure5", "Figure 5. Where the errors went", "On test people.", errors)
    entries = sorted(single.maps, key=lambda entry: (entry["method"], classes.index(entry["class"])))
    maps = {
        f"{entry['method']}: {entry['class']}": load_image(single.folder / entry["file"])
        for entry in entries
        if entry["model"] == model and entry["method"] in networks
    }
    if maps:
        yield Item("figure6", "Figure 6. Saliency", SALIENCY_NOTE, figures.saliency_figure(maps))
    model = next(iter(crossed.models))
    trials = {
        name: _trials(crossed, model, name) for name in crossed.table("metrics", model)["method"].unique()
    }
    note = "The pooled row tests each person once. Of several classes, the AUC is the mean of theirs."
    yield Item("cross_validation", "Supplement. Cross-validation", note, _trial_table(trials, "method"))


def _own_model(results: Results, other: Results) -> str:
    """The model that was trained on the dataset of ``results``, and tested on both."""
    for name, facts in results.models.items():
        if facts["trained_on"] == results.dataset != other.dataset and name in other.models:
            return name
    raise DatasetError(
        f"No model that was trained on '{results.dataset}' is in both evaluations. Train a model on each of "
        "two datasets with different Names, and evaluate both models on each."
    )


def _trials(results: Results, model: str, method: str = MODEL) -> pd.DataFrame:
    rows = results.table("metrics", model)
    return rows[(rows["method"] == method) & (rows["class"] == ALL) & (rows["scope"] == TEST)]


def _trial_table(trials: dict[str, pd.DataFrame], column: str) -> Table:
    """For each name, its trials with their intervals, and then their mean and standard deviation."""
    table = []
    for name, frame in trials.items():
        single = frame.loc[~frame["trial"].str.startswith(POOLED), list(MEASURES)]
        mean = {"trial": "mean (SD)", **single.mean().to_dict(), **single.std().add_suffix("_sd").to_dict()}
        rows = [*frame.to_dict("records"), mean]
        table += [{column: name} | {key: cell(row, key) for key in ("trial", *MEASURES)} for row in rows]
    return table


def _t_rows(name: str, first: pd.DataFrame, second: pd.DataFrame, *, paired: bool) -> Table:
    sides = (frame[frame["trial"].str.isdigit()] for frame in (first, second))
    test = "paired t" if paired else "Student's t"
    results = {row["measure"]: row for row in trial_tests(*sides, paired=paired) if row["test"] == test}
    return [
        {"trained on": name, "trial": label}
        | {measure: cell(results[measure], key) if measure in results else NO_VALUE for measure in MEASURES}
        for key, label in (("t", test), ("p", "p"))
    ]


def _people_table(rows: pd.DataFrame, datasets: Sequence[str]) -> Table:
    """A row for each characteristic. Each class has a column for each dataset, and the test between them."""
    table: dict[str, dict[str, str]] = {}
    for row in rows.reindex(columns=[*dict.fromkeys([*rows, "statistic", "p"])]).to_dict("records"):
        dataset, label = datasets[1 if row["group"] == "second" else 0], row["class"]
        cells = table.setdefault(row["characteristic"], {"characteristic": row["characteristic"]})
        cells[f"{label}, {dataset}"] = row["summary"]
        if row["group"] == "second":
            cells |= {f"{label}, t or χ²": cell(row, "statistic"), f"{label}, p": cell(row, "p")}
    columns = dict.fromkeys(column for cells in table.values() for column in cells)
    return [{column: cells.get(column, NO_VALUE) for column in columns} for cells in table.values()]
