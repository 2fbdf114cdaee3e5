"""The figures of the evaluation page, each from a table or a map in the evaluation folder."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from nibabel.affines import apply_affine

from adflow.imaging.grid import Grid
from adflow.imaging.image import Image
from adflow.imaging.resample import blur, resample
from adflow.imaging.template import load_brain, load_mask

_PANEL_INCHES = 3.3
_CLASS_MEASURES = ["accuracy", "precision", "sensitivity", "specificity", "f1", "auc"]


def roc_figure(roc: pd.DataFrame) -> Figure:
    """A panel for each class and set of people, a colour for each method and a line for each trial."""
    roles, classes, methods = (list(roc[column].unique()) for column in ("role", "class", "method"))
    roles.sort()
    figure, axes = _panels(len(roles), len(classes), width=4.4)
    for (role, name, method, _), curve in roc.groupby(["role", "class", "method", "trial"], sort=False):
        axis, baseline = axes[roles.index(role), classes.index(name)], method.startswith("baseline")
        style = {
            "color": f"C{methods.index(method)}",
            "linestyle": ":" if baseline else "-",
            "linewidth": 1.3,
        }
        axis.plot(curve["false_positive_rate"], curve["sensitivity"], label=method, **style)
        axis.set(title=f"{name}, {role}", xlabel="1 − specificity", ylabel="sensitivity", aspect="equal")
    _legend(figure)
    return figure


def class_figure(summary: pd.DataFrame) -> Figure:
    """Each class against the rest, for each method."""
    classes, methods = list(summary["class"].unique()), list(summary["method"].unique())
    figure, axes = _panels(len(classes), 1, width=10, height=2.1)
    for name, axis in zip(classes, axes[:, 0], strict=True):
        _measure_bars(axis, summary[summary["class"] == name], "method", methods)
        axis.set_title(name)
    _legend(figure)
    return figure


def confusion_figure(confusion: pd.DataFrame, classes: Sequence[str]) -> Figure:
    """For each method, scans summed over trials; below, the classes that each class's errors went to."""
    methods = confusion.groupby("method", sort=False)
    figure, axes = _panels(2, len(methods), height=2.8)
    places = np.arange(len(classes))
    for (method, frame), (top, bottom) in zip(methods, axes.T, strict=True):
        counts = _confusion_matrix(top, frame, classes, str(method))
        errors = counts * (1 - np.eye(len(classes)))
        shares = 100 * errors / np.maximum(errors.sum(0), 1)
        for name, share, base in zip(classes, shares, shares.cumsum(0) - shares, strict=True):
            bottom.bar(places, share, bottom=base, label=f"called {name}")
        bottom.set(xlabel="true class", ylabel="% of its errors", ylim=(0, 100))
        bottom.set_xticks(places, classes)
    _legend(figure)
    return figure


def networks_figure(
    roc: pd.DataFrame, metrics: pd.DataFrame, confusion: pd.DataFrame, classes: Sequence[str]
) -> Figure:
    """A row for each network: ROC curves, confusion matrix and measures, on validation and test people."""
    networks = list(confusion["method"].unique())
    figure, axes = _panels(len(networks), 6, width=2.9, height=2.8)
    for network, row in zip(networks, axes, strict=True):
        for role, (curves, matrix, bars) in (("validation", row[:3]), ("test", row[:2:-1])):
            own_roc, own_metrics, own_confusion = (
                frame[(frame["method"] == network) & (frame["role"] == role)]
                for frame in (roc, metrics, confusion)
            )
            for name, curve in own_roc.groupby("class"):
                colour = f"C{classes.index(name)}"
                curves.plot(curve["false_positive_rate"], curve["sensitivity"], color=colour)
            curves.set(title=f"{network}, {role}", xlabel="1 − specificity", ylabel="sensitivity")
            _confusion_matrix(matrix, own_confusion, classes, role)
            _measure_bars(bars, own_metrics, "class", classes)
            bars.set_title(role)
            bars.tick_params("x", labelrotation=90)
    _legend(figure)
    return figure


def errors_figure(confusion: pd.DataFrame, classes: Sequence[str]) -> Figure:
    """A row for each network and a column for each true class: what its misclassified scans were called."""
    networks = confusion[confusion["label"] != confusion["predicted"]].groupby("method", sort=False)
    figure, axes = _panels(len(networks), len(classes), width=2.4, height=2.2)
    for (network, frame), row in zip(networks, axes, strict=True):
        for label, axis in zip(classes, row, strict=True):
            counts = frame[frame["label"] == label].groupby("predicted", sort=False)["scans"].sum()
            colours = [f"C{classes.index(name)}" for name in counts.index]
            axis.bar_label(axis.bar(list(counts.index), counts, color=colours))
            axis.set(title=f"{network}, true {label}", xlabel="called", ylabel="scans", yticks=[])
            axis.set_ylim(0, 1.2 * max(confusion.query("label != predicted")["scans"].max(), 1))
    return figure


def estimate_figure(points: pd.DataFrame, target: str) -> Figure:
    """A panel for each method: each scan's ``estimate`` against its ``truth``."""
    methods = points.groupby("method", sort=False)
    figure, axes = _panels(1, len(methods))
    ends = points["truth"].agg(["min", "max"])
    for (method, frame), axis in zip(methods, axes[0], strict=True):
        axis.plot(ends, ends, color="0.7", linewidth=1)
        axis.plot(frame["truth"], frame["estimate"], ".")
        axis.set(title=method, xlabel=target, ylabel="estimate")
    return figure


def learning_figure(curves: pd.DataFrame) -> Figure:
    """A panel for each network, and a line for each trial and fold."""
    networks = curves.groupby("network", sort=False)
    figure, axes = _panels(1, len(networks), width=4.4)
    for (network, frame), axis in zip(networks, axes[0], strict=True):
        for _, run in frame.groupby(["trial", "fold"]):
            for colour, name in (("C0", "train"), ("C1", "validation")):
                known = run.dropna(subset=f"{name}_loss")
                axis.plot(known["epoch"], known[f"{name}_loss"], ".-", color=colour, label=name, lw=1, ms=2)
        axis.set(title=network, xlabel="epoch", ylabel="loss")
    _legend(figure)
    return figure


def saliency_figure(maps: Mapping[str, Image]) -> Figure:
    """A row for each map: three planes through its peak within the brain, over the template."""
    figure, axes = _panels(len(maps), 3, height=2.7)
    for (title, image), row in zip(maps.items(), axes, strict=True):
        grid = image.grid.with_spacing(1)
        anatomy, inside = (resample(item, grid).data for item in (load_brain(), load_mask()))
        values = blur(resample(image, grid), 1).data
        peak = np.unravel_index(np.argmax(values * inside), grid.shape)
        strength = np.clip(values / (values[peak] or 1), 0, 1)
        for plane, axis in enumerate(row):
            back, front = (data.take(peak[plane], plane).T for data in (anatomy, strength))
            axis.imshow(back, cmap="gray", origin="lower", vmin=0, vmax=1.2)
            axis.imshow(front, cmap="hot", origin="lower", vmin=0, vmax=1.2, alpha=front**2)
            axis.set(xticks=[], yticks=[], xlabel=_plane_name(grid, peak, plane))
        row[1].set_title(title)
    return figure


def _measure_bars(axis: Axes, rows: pd.DataFrame, column: str, names: Sequence[str]) -> None:
    """For each measure, a bar for each of the ``names`` in ``column``."""
    places, width = np.arange(len(_CLASS_MEASURES)), 0.8 / len(names)
    for row in rows.to_dict("records"):
        index, heights = names.index(row[column]), [row[measure] for measure in _CLASS_MEASURES]
        axis.bar(places - 0.4 + (index + 0.5) * width, heights, width, color=f"C{index}", label=row[column])
    axis.set(ylim=(0, 1), xticks=places, xticklabels=_CLASS_MEASURES)


def _confusion_matrix(axis: Axes, rows: pd.DataFrame, classes: Sequence[str], title: str) -> np.ndarray:
    """Draw and return the counts, with a column for each true class."""
    counts = rows.pivot_table("scans", "predicted", "label", "sum").loc[classes, classes].to_numpy()
    axis.imshow(counts, cmap="Blues", vmin=0)
    for (row, column), count in np.ndenumerate(counts):
        axis.text(
            column, row, count, ha="center", va="center", color="w" if count > counts.max() / 2 else "k"
        )
    axis.set(title=title, xlabel="true class", ylabel="predicted")
    axis.set_xticks(range(len(classes)), classes)
    axis.set_yticks(range(len(classes)), classes)
    return counts


def _plane_name(grid: Grid, voxel: Sequence[np.intp], plane: int) -> str:
    name = f"{'xyz'[plane]} = {apply_affine(grid.affine, voxel)[plane]:.0f}"
    return f"L      {name}      R" if plane else name


def _panels(
    rows: int, columns: int, width: float = _PANEL_INCHES, height: float = _PANEL_INCHES
) -> tuple[Figure, np.ndarray]:
    figure = Figure((width * columns + 1.5, height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def _legend(figure: Figure) -> None:
    entries = {n: h for axis in figure.axes for h, n in zip(*axis.get_legend_handles_labels(), strict=True)}
    figure.legend(entries.values(), entries.keys(), loc="outside right upper", frameon=False)
