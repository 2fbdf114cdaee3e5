"""The papers' tables, from one model's predictions: a row for each trial, scan and method."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_curve

from adflow.bids.tsv import MISSING
from adflow.evaluation.scoring import TEST, VALIDATION
from adflow.models.trained import VOTE
from adflow.stats.inference import (
    CROSS_VALIDATED,
    UNDEFINED,
    Auc,
    auc,
    auc_within_groups,
    class_auc,
    interval_columns,
    mean_auc,
    proportion,
)
from adflow.training.by_age import age_trend, decade_rows
from adflow.training.calibration import youden_threshold

MEASURES = ("auc", "accuracy", "sensitivity", "specificity")
ERRORS = ("mae", "rmse", "r2")
"""The measures of a model that estimates a number."""
ALL = "all"
"""The row for all classes: of two, the second against the first; of more, accuracy and the mean AUC."""
POOLED = "pooled"
WITHIN = "(within each)"
"""The value of the row that compares only scans of the same group."""

Rows = Iterator[dict[str, Any]]
Classes = Sequence[str]


def probabilities_of(frame: pd.DataFrame, classes: Classes) -> np.ndarray:
    return frame[[f"p_{name}" for name in classes]].to_numpy(float)


def auc_of(frame: pd.DataFrame, classes: Classes, *, widen: bool = True) -> Auc:
    """Of one trial. ``widen`` allows for the training people that the folds of a pooled trial share."""
    targets = np.array([classes.index(label) for label in frame["label"]])
    area = class_auc(probabilities_of(frame, classes), targets, frame["person"])
    return area.cross_validated() if widen and _is_pooled(frame) else area


def auc_within(
    frame: pd.DataFrame, classes: Classes, groups: Mapping[str, str | None], *, widen: bool = True
) -> Auc:
    """The same over only those pairs of scans that share a group: what tells groups apart cannot raise it."""
    values = frame["scan"].map(groups).fillna(MISSING)
    areas = [
        auc_within_groups(frame[f"p_{name}"], frame["label"] == name, frame["person"], values)
        for name in _positive_classes(classes)
    ]
    area = mean_auc(areas)
    return area.cross_validated() if widen and _is_pooled(frame) else area


def _positive_classes(classes: Classes) -> Classes:
    """Those that are each scored against the rest. Of two, the first would only mirror the second."""
    return classes[1:] if len(classes) == 2 else classes


def _is_pooled(frame: pd.DataFrame) -> bool:
    return bool(frame["trial"].iloc[0].startswith(POOLED))


def with_pooled(predictions: pd.DataFrame, trials_a_repeat: int) -> pd.DataFrame:
    """Add each repeat of a cross-validation as one more trial, if its test sets are disjoint."""
    test, pooled = predictions[predictions["role"] == TEST], []
    repeats = test.groupby((test["trial"].astype(int) - 1) // trials_a_repeat + 1)
    for repeat, frame in repeats:
        if frame["trial"].nunique() > 1 and not frame.duplicated(["method", "scan"]).any():
            pooled.append(frame.assign(trial=POOLED if len(repeats) == 1 else f"{POOLED}-{repeat}"))
    return pd.concat([predictions, *pooled], ignore_index=True)


def metric_rows(predictions: pd.DataFrame, classes: Classes) -> Rows:
    """Every measure, for each trial, method, scope and class."""
    for (trial, method), frame in predictions.groupby(["trial", "method"], sort=False):
        for scope, part in _scopes(frame, classes, voted=method == VOTE):
            for row in _measures(part, classes, ranked=method != VOTE):
                yield {"trial": trial, "method": method, "scope": scope} | row


def group_rows(test: pd.DataFrame, classes: Classes, column: str, values: dict[str, str | None]) -> Rows:
    """The overall measures within each value of a column. ``values`` holds each scan's.

    One more row has the AUC over pairs of scans that share a value.
    """
    groups = test["scan"].map(values).fillna(MISSING)
    for (trial, method, value), frame in test.groupby(["trial", "method", groups], sort=False):
        overall = next(_measures(frame, classes, ranked=method != VOTE))
        yield {"trial": trial, "method": method, "column": column, "value": value} | overall
    for (trial, method), frame in test[test["method"] != VOTE].groupby(["trial", "method"], sort=False):
        area = auc_within(frame, classes, values)
        row = {"trial": trial, "method": method, "column": column, "value": WITHIN, "class": ALL}
        sizes = {"people": frame["person"].nunique(), "scans": len(frame)}
        yield row | sizes | interval_columns({"auc": area.interval})


def age_band_rows(test: pd.DataFrame, control: str, years: dict[str, int | None]) -> Rows:
    """False alarms and sensitivity by decade of age. ``years`` holds each scan's age."""
    for names, frame in _with_age(test, control, years):
        yield from (names | row for row in decade_rows(frame))


def age_trend_rows(test: pd.DataFrame, control: str, years: dict[str, int | None]) -> Rows:
    """How the controls' score rises with age. A method that mistakes age for disease shows here."""
    controls = test[(test["label"] == control) & (test["method"] != VOTE)]
    for names, frame in _with_age(controls, control, years):
        trend = interval_columns({"log_odds_per_decade": age_trend(frame)})
        yield names | {"controls": frame["person"].nunique()} | trend


def _with_age(
    test: pd.DataFrame, control: str, years: dict[str, int | None]
) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    scans = test.assign(
        years=test["scan"].map(years).astype(float),
        ill=test["label"] != control,
        called=test["predicted"] != control,
        p_ill=1 - test[f"p_{control}"],
    )
    for (trial, method), frame in scans.dropna(subset="years").groupby(["trial", "method"], sort=False):
        yield {"trial": trial, "method": method}, frame


def summary_rows(metrics: pd.DataFrame) -> Rows:
    """The mean and standard deviation over trials, as under Bae's tables."""
    single = metrics[~metrics["trial"].str.startswith(POOLED)]
    measures = [name for name in (*MEASURES, "precision", "f1", *ERRORS) if name in metrics]
    for (method, scope, name), frame in single.groupby(["method", "scope", "class"], sort=False):
        row = {"method": method, "scope": scope, "class": name, "trials": len(frame)}
        for measure in measures:
            row |= {measure: frame[measure].mean(), f"{measure}_sd": frame[measure].std()}
        yield row


def confusion_rows(predictions: pd.DataFrame, classes: Classes) -> Rows:
    """Confusion matrices, and where each class's errors went."""
    for (trial, method, role), frame in predictions.groupby(["trial", "method", "role"], sort=False):
        for label in classes:
            calls = frame.loc[frame["label"] == label, "predicted"]
            errors = int((calls != label).sum())
            for name in classes:
                count = int((calls == name).sum())
                row = {"trial": trial, "method": method, "role": role, "label": label, "predicted": name}
                share = count / errors if errors and name != label else None
                yield row | {"scans": count, "share_of_errors": share}


def misclassified_rows(test: pd.DataFrame, classes: Classes) -> Rows:
    """Each wrong prediction with the classes in order of probability, which shows the near misses."""
    for row in test[test["label"] != test["predicted"]].to_dict("records"):
        order = sorted(classes, key=lambda name: -row[f"p_{name}"])
        ranks = {f"choice_{rank}": name for rank, name in enumerate(order, 1)}
        yield row | {"rank_of_label": order.index(row["label"]) + 1} | ranks


def roc_rows(predictions: pd.DataFrame, classes: Classes) -> Rows:
    for (trial, method, role), frame in predictions.groupby(["trial", "method", "role"], sort=False):
        for name in _positive_classes(classes):
            positive = frame["label"] == name
            if method != VOTE and positive.nunique() == 2:
                row = {"trial": trial, "method": method, "role": role, "class": name}
                for false_rate, true_rate, _ in zip(*roc_curve(positive, frame[f"p_{name}"]), strict=True):
                    yield row | {"false_positive_rate": false_rate, "sensitivity": true_rate}


def _scopes(frame: pd.DataFrame, classes: Classes, *, voted: bool) -> Iterator[tuple[str, pd.DataFrame]]:
    """The test set, and then the papers' optimistic ways of scoring."""
    test, validation = (frame[frame["role"] == role] for role in (TEST, VALIDATION))
    if len(test):
        yield TEST, test
    if len(classes) == 2 and test["label"].nunique() == 2 and not voted:
        scores = probabilities_of(test, classes)[:, 1]
        positive = scores >= youden_threshold(scores, (test["label"] == classes[1]).to_numpy())
        predicted = np.where(positive, classes[1], classes[0])
        yield "test, own threshold (optimistic)", test.assign(predicted=predicted)
    if len(validation):
        yield "validation (optimistic)", validation
        yield "validation and test (optimistic)", frame


def _measures(frame: pd.DataFrame, classes: Classes, *, ranked: bool) -> Rows:
    """The row for all classes, then each class against the rest. A vote ranks nobody, so has no AUC."""
    label, predicted, persons = (frame[name].to_numpy(str) for name in ("label", "predicted", "person"))
    sizes = {"people": len(set(persons)), "scans": len(frame)}
    rows, is_pooled = [], _is_pooled(frame)
    share = partial(proportion, inflation=CROSS_VALIDATED if is_pooled else 1)
    for name in classes:
        actual, called = label == name, predicted == name
        area = auc(frame[f"p_{name}"], actual, persons)
        intervals = {
            "auc": (area.cross_validated() if is_pooled else area).interval,
            "accuracy": share(actual == called, persons),
            "sensitivity": share(called[actual], persons[actual]),
            "specificity": share(~called[~actual], persons[~actual]),
            "precision": share(actual[called], persons[called]),
        }
        either = actual.sum() + called.sum()
        f1 = 2 * (actual & called).sum() / either if either else np.nan
        rows.append({"class": name, **sizes, **interval_columns(intervals), "f1": f1})
    overall = rows[1] if len(classes) == 2 else dict.fromkeys(rows[0], np.nan) | sizes
    whole = {"auc": auc_of(frame, classes).interval, "accuracy": share(label == predicted, persons)}
    for row in (overall | {"class": ALL} | interval_columns(whole), *rows):
        yield row if ranked else row | interval_columns({"auc": UNDEFINED})
