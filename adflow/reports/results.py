"""A scan's results for a reader: each prediction with what its sidecar records of the model."""

import glob
from collections import ChainMap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adflow.bids.predictions import described_models
from adflow.bids.results import Result, call_of, estimate_of, probabilities
from adflow.bids.tsv import MISSING
from adflow.models.folder import MODEL, ModelInfo, bids_label
from adflow.models.methods import model_paragraph
from adflow.reports.page import markdown
from adflow.study.ratings import read_result

__all__ = ["Prediction", "describe_model", "read_predictions", "read_result"]

_STATUSES = {
    "failed_qc": "the scan failed quality control",
    "outdated": "the images, age or sex have changed since, and the model has not been applied again",
    "under_18": "the person is under 18",
    "too_young": "the person is more than five years younger than any patient that the model learned from",
    "missing_age": "the model needs the person's age",
    "missing_sex": "the model needs the person's sex",
    "out_of_range": "the image or the person's age lies outside what the model was trained on",
    "missing_input": "the image that the model reads is missing",
    "unusable_input": "the image that the model reads is damaged or empty",
    "not_covered": "the image does not cover the part of the brain that the model reads",
}


@dataclass(frozen=True)
class Prediction:
    model: str
    predicted: str | None
    """None if there is no prediction, or if the class depends on an age that is not known."""
    is_estimate: bool
    """If so, ``predicted`` is the target's name with a number, and there are no probabilities."""
    why_not: str
    probabilities: dict[str, float]
    spread: float | None
    in_training: bool
    warning: str | None
    age_adjusted: bool
    outside_training_ages: str | None
    """``younger`` or ``older``."""
    about: dict[str, Any]
    """From :func:`describe_model`, with the notes as HTML. Empty if the sidecar lacks it."""
    saliency: Path | None


def describe_model(info: ModelInfo, saliency: bool = False) -> dict[str, Any]:
    """What a reader needs to judge a prediction without the model's folder."""
    score = next((score for score in info.performance if score.method == MODEL), None)
    return {
        "Description": info.recipe.description,
        "Notes": f"{info.recipe.notes}\n{info.recipe.acknowledgement}".strip(),
        "Classes": list(info.classes),
        **({"Target": info.target} if info.target else {}),
        "Threshold": info.threshold,
        "AdjustsForAge": bool(info.age_adjustments),
        "TrainedOn": info.dataset,
        "People": info.people,
        "AgeRange": info.age_range and list(info.age_range),
        "LeastAge": info.least_age,
        "ShuffledLabels": info.recipe.cohort.shuffle_labels,
        "Performance": score and score.model_dump(exclude={"method"}),
        "Errors": _errors(info),
        "Methods": model_paragraph(info, saliency),
    }


def _errors(info: ModelInfo) -> dict[str, int] | None:
    """Among the held-out people of the decades of age that had patients. Only some models record them."""
    decades = [decade for decade in (info.age_errors.decades if info.age_errors else ()) if decade.cases]
    counts = {
        "Patients": sum(decade.cases for decade in decades),
        "Missed": sum(decade.cases - decade.found for decade in decades),
        "Controls": sum(decade.controls for decade in decades),
        "FalseAlarms": sum(decade.false_alarms for decade in decades),
    }
    return counts if counts["Controls"] else None


def read_predictions(out_dir: Path, result: Result) -> list[Prediction]:
    scan, folders = result.scan, result.folders(out_dir)
    described = ChainMap(*(described_models(folder, scan) for folder in folders))
    found = []
    for row in result.predictions:
        model, status, about = row["model"], row["status"], described.get(row["model"], {})
        predicted, known = None if row["predicted"] == MISSING else row["predicted"], probabilities(row)
        is_estimate, ages = estimate_of(row) is not None, row.get("training_ages")
        output = row["target"] if is_estimate else predicted or next(reversed(known), "")
        label = f"label-{bids_label(output)}_desc-{bids_label(model)}"
        pattern = f"{glob.escape(scan.name)}_space-*_{label}_saliency.nii.gz"
        maps = (file for folder in folders for file in (folder / scan.folder).glob(pattern))
        found.append(
            Prediction(
                model=model,
                predicted=call_of(row) if is_estimate else predicted,
                is_estimate=is_estimate,
                why_not=_STATUSES.get(status, status.replace("_", " ")),
                probabilities=known,
                spread=None if row.get("spread", MISSING) == MISSING else float(row["spread"]),
                in_training=row.get("in_training") == "yes",
                warning=None if row.get("warning", MISSING) == MISSING else row["warning"],
                age_adjusted=row.get("age_adjusted") == "yes",
                outside_training_ages=ages if ages in ("younger", "older") else None,
                about=about | {"Notes": markdown(about["Notes"])} if "Notes" in about else {},
                saliency=min(maps, default=None) if status == "ok" else None,
            )
        )
    return found
