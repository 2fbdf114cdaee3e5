"""The steps that apply models to a scan's images."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

from adflow.bids import names
from adflow.bids.predictions import TOLD
from adflow.bids.products import port_of
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.cohort.labels import publishable_age
from adflow.errors import ScanError
from adflow.imaging.threads import repeatable_threads
from adflow.models.predict import classify_images
from adflow.models.saliency import saliency_suffixes
from adflow.models.source import input_suffixes
from adflow.models.trained import cached_model
from adflow.reports.results import describe_model

_LARGE_MODEL_BYTES = 2**24
"""A larger model uses PyTorch's own threads for speed. Its last digits then depend on their number."""


def classify(
    images: list[Path],
    qc: Path,
    model_dir: Path,
    engine: str,
    saliency: bool,
    device: str,
    folder: Path,
    verdict: str | None = None,
    age: float | None = None,
    sex: str | None = None,
    network_code: Path | None = None,
) -> dict[str, Any]:
    """The model's ``row`` of the predictions table, its ``metadata``, and the ``saliency`` files."""
    model = cached_model(model_dir, device, network_code)
    info = model.info
    if len(images) != len(info.recipe.input.files):
        needed = ", ".join(map(port_of, input_suffixes(info.recipe.input, engine)))
        raise ScanError(f"the model '{info.name}' needs these inputs: {needed}")
    maps = [folder / suffix for suffix in saliency_suffixes(info, engine)] if saliency else []
    usable = (verdict or read_tsv(qc)[0]["verdict"]) in ("pass", "warn")
    size = sum(file.stat().st_size for file in model_dir.glob("*.safetensors"))
    with repeatable_threads() if size < _LARGE_MODEL_BYTES else nullcontext():
        row = classify_images(images, model, usable=usable, age=age, sex=sex, maps=maps)
    person = {"age": publishable_age(age)} | ({"sex": sex} if "sex" in info.covariates else {})
    metadata = describe_model(info, saliency) | {TOLD: person}
    return {"row": row, "metadata": metadata, "saliency": [str(file) for file in maps if file.exists()]}


def gather_predictions(
    predictions: list[dict[str, Any]], folder: Path
) -> tuple[Path, dict[str, float], list[dict[str, Any]]]:
    rows = [prediction["row"] for prediction in predictions]
    known = {name[2:]: p for name, p in rows[0].items() if name.startswith("p_") and p is not None}
    return write_tsv(folder / names.PREDICTIONS, rows), known, predictions
