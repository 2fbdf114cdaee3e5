"""Classifying scans from their derivatives."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import numpy as np
from torch import Tensor
from tqdm import tqdm

from adflow.bids.names import Scan, counted
from adflow.bids.predictions import DIGEST, replace_saliency
from adflow.bids.private import check_private_folder, make_private_folder
from adflow.bids.provenance import read_provenance
from adflow.bids.results import method_cells
from adflow.cohort.labels import ADULT, publishable_age
from adflow.errors import DatasetError
from adflow.imaging.devices import full_precision
from adflow.imaging.threads import on_each_core
from adflow.models.folder import AGE_MARGIN, MODEL, ModelInfo, check_models, read_model, resolve_model
from adflow.models.inputs import InputError, encode_covariates, input_shape, prepare_input
from adflow.models.saliency import saliency_suffixes, write_saliency
from adflow.models.source import Source, is_own_model
from adflow.models.trained import VOTE, Trained, load_model
from adflow.study.table import ScanRow, Study

Item = TypeVar("Item")
Value = TypeVar("Value")

log = logging.getLogger(__name__)

_SMALL_INPUT = 2**18
"""Inputs of up to this many values are predicted side by side: reading them takes much of the time."""


def each_scan(
    model: Trained, work: Callable[[Item], Value], scans: Sequence[Item], title: str
) -> Iterator[Value]:
    """``work`` on each scan, in order. Small inputs go side by side, and a large one has all the cores."""
    small = math.prod(input_shape(model.info.recipe.input)) <= _SMALL_INPUT
    with full_precision():  # The setting is the process's, so no thread may put the default back.
        results = (on_each_core if small else map)(work, scans)
        yield from tqdm(results, title, len(scans), unit="scan", disable=None)


def in_context(row: dict[str, Any], source: Source, scan: Scan, info: ModelInfo) -> dict[str, Any]:
    """The row with what only the scan's folder can tell."""
    without_age = row["status"] == "ok" and row["training_ages"] is None
    warning = info.warning(read_provenance(source.root, scan), without_age)
    return row | {"in_training": source.in_training(info, scan), "warning": warning}


def published_row(
    source: Source, scan: Scan, model: Trained, age: float | None, sex: str | None, maps_in: Path | None
) -> dict[str, Any]:
    """A published scan's row of the predictions table. Its saliency maps go into ``maps_in``, if any."""
    info, usable = model.info, not source.failed_qc(scan)
    suffixes = saliency_suffixes(info, source.engine) if maps_in else []
    with TemporaryDirectory() if maps_in else nullcontext("") as work:
        images, maps = source.files(scan, info.recipe.input), [Path(work, suffix) for suffix in suffixes]
        row = classify_images(images, model, usable=usable, age=age, sex=sex, maps=maps)
        if maps_in:
            written = [file for file in maps if file.exists()]
            replace_saliency(maps_in, scan, written, suffixes, source.suffixes(info.recipe.input))
    return in_context(row, source, scan, info)


def classify_images(
    images: Sequence[Path],
    model: Trained,
    *,
    usable: bool = True,
    age: float | None = None,
    sex: str | None = None,
    maps: Sequence[Path] = (),
) -> dict[str, Any]:
    """One row of the predictions table. Unless ``status`` is ``ok``, it holds no class and no number.

    ``spread`` is the standard deviation, over folds and networks, of the predicted class's probability.
    ``training_ages`` says whether the person is ``younger`` or ``older`` than all who trained the model. If
    that adjusts for age and there is none, ``age_adjusted`` is ``no``, and there is a class only if every
    training age gives the same. A model that estimates a number names it in ``target``, and gives it in
    ``predicted``. ``maps`` are the files for its saliency maps.
    """
    info = model.info
    columns = [f"p_{name}" for name in info.classes]
    row: dict[str, Any] = {"model": info.name, "status": "ok"} | dict.fromkeys(
        ["predicted", *columns, "spread", "age_adjusted", "training_ages"]
    )
    row |= {"target": info.target} if info.target else {}
    row |= {"in_training": "unknown", DIGEST: model.digest, "warning": info.warning(None)}
    try:
        volume, covariates = _input(images, info, usable, age, sex)
        raw = model.probabilities(volume, covariates)
    except InputError as error:
        return row | {"status": error.status}
    if maps:
        write_saliency(model, volume, covariates, maps)
    years = publishable_age(age)
    row["age_adjusted"] = "yes" if info.age_adjustments and years is not None else "no"
    row["warning"] = info.warning(None, without_age=years is None)
    row["training_ages"] = _beside_training_ages(years, info.training_years)
    if info.target:
        spread = float(raw.std(ddof=1)) if raw.size > 1 else None
        return row | {"predicted": model.estimates(raw)[MODEL], "spread": spread}
    return row | _answer(model, raw, years)


def _beside_training_ages(years: int | None, training_years: range) -> str | None:
    if years is None or not training_years:
        return None
    if years in training_years:
        return "within"
    return "younger" if years < training_years[0] else "older"


def _answer(model: Trained, raw: np.ndarray, years: int | None) -> dict[str, Any]:
    """The row's class and probabilities. The age is in whole years, so the row cannot reveal an exact one."""
    info = model.info
    outcomes = model.outcomes(raw, years)
    probabilities, choice = outcomes[MODEL]
    row: dict[str, Any] = {f"p_{c}": p for c, p in zip(info.classes, probabilities.tolist(), strict=True)}
    lacks_age = years is None and info.age_adjustments
    possible = [model.outcomes(raw, age) for age in info.training_years] if lacks_age else [outcomes]
    for method, column in ((MODEL, "predicted"), (VOTE, VOTE)):
        if method in outcomes:
            choices = {outcome[method].choice for outcome in possible}
            row[column] = info.classes[choices.pop()] if len(choices) == 1 else None
    if raw[..., 0].size > 1:
        row["spread"] = float(model.calibrate(MODEL, raw, years)[..., choice].std(ddof=1))
    return row


def model_input(
    source: Source, scan: Scan, info: ModelInfo, age: float | None, sex: str | None
) -> tuple[Tensor, Tensor]:
    """A trained model's volume and covariates, or an :class:`InputError` that says why there are none."""
    return _input(source.files(scan, info.recipe.input), info, not source.failed_qc(scan), age, sex)


def _input(
    images: Sequence[Path], info: ModelInfo, usable: bool, age: float | None, sex: str | None
) -> tuple[Tensor, Tensor]:
    if not usable:
        raise InputError("failed_qc")
    if age is not None and age < ADULT:
        raise InputError("under_18")
    spec = info.recipe.input
    covariates = encode_covariates(spec.covariates, age, sex)
    if "age" in spec.covariates and (years := publishable_age(age)) is not None and info.age_range:
        youngest, oldest = info.age_range
        if not youngest - AGE_MARGIN <= years <= oldest + AGE_MARGIN:
            raise InputError("out_of_range")
    if age is not None and info.least_age and age < info.least_age:
        raise InputError("too_young")
    return prepare_input(images, spec).unpack(), covariates


def predict_dataset(
    root: Path,
    models: Iterable[str],
    *,
    labels: Path | None = None,
    device: str = "auto",
    saliency: bool = False,
    network_code: Path | None = None,
    private_dir: Path | None = None,
) -> list[dict[str, Any]]:
    """A row for each scan under ``root`` and each model."""
    source, folders = Source.open(root), [resolve_model(model) for model in models]
    infos = check_models(folders, source.engine, network_code)
    scans = sorted({scan for info in infos for scan in source.scans(info.recipe.input)})
    study = Study.of_derivatives(root, scans, labels, private_dir)
    for outdated in (row for row in study.rows if row.is_outdated):
        log.warning("%s is left out: %s.", outdated.scan.name, outdated.result.reasons)
    current = [row for row in study.rows if not row.is_outdated]
    if labels or any(info.covariates for info in infos):
        for line in study.sound_labels().notices():
            log.info("%s", line)
    maps_in = {folder: _saliency_folder(source, folder, private_dir) for folder in folders if saliency}

    def classify(model: Trained, maps: Path | None, listed: ScanRow) -> dict[str, Any]:
        scan = listed.scan
        row = published_row(source, scan, model, listed.age, listed.sex, maps)
        return scan.columns | row | method_cells(read_provenance(root, scan))

    rows: list[dict[str, Any]] = []
    for folder in folders:
        model = load_model(folder, device, network_code)
        rows += each_scan(model, partial(classify, model, maps_in.get(folder)), current, model.info.name)
    warnings = dict.fromkeys((row["model"], row["warning"]) for row in rows if row["warning"])
    for model_name, warning in warnings:
        log.warning("%s: %s", model_name, warning)
    adjusting = {info.name for info in infos if info.age_adjustments}
    if ageless := {row["scan"] for row in rows if row["model"] in adjusting and row["age_adjusted"] == "no"}:
        log.warning(
            "Not adjusted for age, as it is unknown: %s. Give ages with --labels.", counted(sorted(ageless))
        )
    return sorted(rows, key=lambda row: row["scan"])


def _saliency_folder(source: Source, model: Path, private_dir: Path | None) -> Path:
    """adflow's output folder is made to be shared, so the maps of a model that it trained go elsewhere."""
    if source.engine is None or not is_own_model(model, source.dataset, source.root):
        return source.root
    check_private_folder(source.root, private_dir, "The maps of a model that may know these people")
    folder = make_private_folder(source.root, private_dir)
    log.info("The saliency maps of %s go into '%s'.", read_model(model).name, folder)
    return folder


def check_table(table: Path, root: Path, models: Iterable[str]) -> None:
    """Only an earlier table of predictions is overwritten, never a table of labels named by mistake."""
    if table.exists() and (content := table.read_bytes()) and b"\tmodel\tstatus\t" not in content[:200]:
        raise DatasetError(f"{table.name} exists and is not a table of predictions. Choose another name.")
    source = Source.open(root)
    if any(is_own_model(resolve_model(model), source.dataset, root) for model in models):
        source.check_outside(table, "a model that may have been trained on these people")


def summarise(rows: Iterable[dict[str, Any]]) -> str:
    """How many scans each model gave each class, or each reason for giving none."""

    def outcome(row: dict[str, Any]) -> str:
        if row["status"] != "ok":
            return row["status"]
        return f"estimates of {row['target']}" if row.get("target") else row["predicted"] or "undecided"

    counts = Counter((row["model"], outcome(row)) for row in rows)
    return (
        "; ".join(f"{model}: {count} {outcome}" for (model, outcome), count in sorted(counts.items())) + "."
    )
