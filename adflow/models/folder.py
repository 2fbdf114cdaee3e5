"""The model folder: ``model.json``, safetensors weights and a card. Importing this does not import torch."""

import hashlib
import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import AfterValidator, Field, PositiveFloat, model_validator
from safetensors import SafetensorError
from safetensors.numpy import load_file

from adflow.bids.provenance import Provenance
from adflow.bids.stored import older
from adflow.cohort.labels import ADULT, publishable_age
from adflow.data import DATA_DIR
from adflow.errors import ModelError
from adflow.files import file_digest, read_json
from adflow.models.age import AgeAdjustment, AgeErrors
from adflow.models.decision import Decision
from adflow.models.own_code import checked_source
from adflow.models.recipe import Recipe, Section, why_unreadable

BUNDLED = "oasis1"
"""The model that is used when none is named."""
MODELS_DIR = DATA_DIR / "models"
FORMAT_VERSION = 3
_MOST_BYTES = 2**25
"""Of ``model.json``: room for a million people."""

DESCRIPTION = "model.json"
CARD = "README.md"
HISTORY = "history.tsv"
BASELINES = "baselines.safetensors"

MODEL = "model"
"""The method that a model predicts with: the mean over its networks and folds."""
AGE_MARGIN = 5
"""For how many years beyond the ages that it learned from a model still answers."""

WholeYears = Annotated[float, AfterValidator(lambda age: float(publishable_age(age) or 0))]
"""Rounded, since the youngest and oldest age are those of real people, and go into every sidecar."""


class Score(Section):
    """An AUC, with its 95% interval, measured when the model was trained. None is unknown."""

    method: str
    data: str
    people: int
    auc: float | None
    auc_low: float | None
    auc_high: float | None


class ErrorScore(Section):
    """The mean absolute error and R² of estimates, with their 95% intervals, measured in the same way."""

    method: str
    data: str
    people: int
    mae: float
    mae_low: float | None
    mae_high: float | None
    r2: float | None
    r2_low: float | None
    r2_high: float | None


class ModelInfo(Section):
    """The content of ``model.json``."""

    format_version: Annotated[int, Field(ge=1)]
    adflow_version: str
    name: Annotated[str, Field(min_length=1)]
    trial: int
    classes: tuple[str, ...]
    """Empty if the model estimates a number."""
    engine: str | None
    """The engine that made the training data, if adflow made it."""
    method_revision: int | None = None
    """Of that data. Models up to 0.2.0 do not record it."""
    dataset: str
    earlier_datasets: tuple[str, ...] = ()
    """The other datasets that trained the model from which this one started."""
    people: dict[str, int]
    """Training and validation people of each class. Calibration assumes these proportions.

    A model that estimates a number has one count, under the name of its target.
    """
    age_range: tuple[WholeYears, WholeYears] | None
    youngest_patient: WholeYears | None = None
    """The age of the youngest who was not a control. Formats 1 and 2 do not record it."""
    decisions: dict[str, Decision]
    """For :data:`MODEL`, each network of an ensemble, and each baseline."""
    age_adjustments: dict[str, AgeAdjustment] = Field(default_factory=dict)
    """For :data:`MODEL` and each network. They replace ``decisions`` for a person whose age is known."""
    age_errors: AgeErrors | None = None
    performance: Annotated[tuple[Score | ErrorScore, ...], Field(min_length=1)]
    constant_networks: tuple[str, ...] = ()
    """Those that gave every validation person the same answer."""
    scanners: tuple[str, ...]
    """The columns of the scanner baseline."""
    regions: tuple[str, ...] = ()
    """Those whose volumes the volume baseline reads."""
    thickness: dict[str, PositiveFloat] = Field(default_factory=dict)
    """The measures of thickness that it reads too, each with its mean, for a scan that has none."""
    recipe: Recipe
    weights: dict[str, str]
    """The SHA-256 of each weights file."""
    trained_on: tuple[str, ...]
    validated_on: tuple[str, ...]
    """Keys (see ``Source.person_key``) of those who changed the weights, and of those who only validated."""
    excluded: tuple[str, ...] = ()
    """Keys of the people and scans that were left out by name, which the recipe here does not show."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        count, networks = len(self.classes), self.recipe.network.architectures
        if any(isinstance(score, ErrorScore) != bool(self.target) for score in self.performance):
            raise ValueError("its scores are those of another kind of model")
        if self.target:
            if self.classes or self.decisions or self.age_adjustments:
                raise ValueError("it estimates a number, and so cannot have classes")
            return self
        if len(set(map(bids_label, self.classes)) - {""}) < max(count, 2):
            raise ValueError("it needs two or more classes, whose names differ in their letters or digits")
        if not {MODEL, *(networks if len(networks) > 1 else ())} <= self.decisions.keys():
            raise ValueError("a network has no calibration")
        adjustments = self.age_adjustments.values()
        if any(len(item.curve.log_odds) != count or self.age_range is None for item in adjustments):
            raise ValueError("the classes or ages do not fit the adjustment for age")
        for decision in (*self.decisions.values(), *(item.decision for item in adjustments)):
            if len(decision.offsets) != count or (decision.threshold is not None and count > 2):
                raise ValueError("the classes do not fit the calibration")
        return self

    @property
    def target(self) -> str | None:
        """The column whose number the model estimates, if it does not classify."""
        return self.recipe.cohort.label_column if self.recipe.cohort.regress else None

    @property
    def outputs(self) -> tuple[str, ...]:
        return (self.target,) if self.target else self.classes

    @property
    def datasets(self) -> tuple[str, ...]:
        return (self.dataset, *self.earlier_datasets)

    @property
    def covariates(self) -> tuple[str, ...]:
        return self.recipe.input.covariates

    @property
    def threshold(self) -> float | None:
        """Of the model's prediction, for a person whose age is known."""
        adjustment = self.age_adjustments.get(MODEL)
        decision = adjustment.decision if adjustment else self.decisions.get(MODEL)
        return decision.threshold if decision else None

    @property
    def training_years(self) -> range:
        """Every age in whole years from the youngest training person's to the oldest's."""
        return range(int(self.age_range[0]), int(self.age_range[1]) + 1) if self.age_range else range(0)

    @property
    def least_age(self) -> int | None:
        """Below this a person gets no class, if it is an adult's age. The model has seen no such patient."""
        if self.target or not self.age_range:
            return None
        least = int(self.youngest_patient or self.age_range[0]) - AGE_MARGIN
        return least if least > ADULT else None

    def warning(self, images: Provenance | None, without_age: bool = False) -> str | None:
        """What the user must know of the model, and of its use on images with this provenance."""
        sentences = []
        if names := ", ".join(self.constant_networks):
            sentences.append(f"These networks learned nothing, and give everyone the same answer: {names}.")
        if self.engine and images and images.revision != self._training_revision:
            sentences.append(
                f"The model was trained on images of method revision {self._training_revision}, and these "
                f"are of revision {images.revision}, so it may be less accurate than was measured."
            )
        # A model that adjusts for age needs no such warning: it gives a class only if every age agrees.
        if without_age and self.least_age and not self.age_adjustments:
            sentences.append(
                f"The age is not known, and the class does not hold for anyone under {self.least_age}."
            )
        return " ".join(sentences) or None

    @property
    def _training_revision(self) -> int:
        if self.method_revision is None:
            return older.method_revision(self.adflow_version)
        return self.method_revision

    @cached_property
    def seen(self) -> frozenset[str]:
        """Keys of the people whose scores would be optimistic."""
        return frozenset(self.trained_on + self.validated_on)


def weights_name(architecture: str, fold: int) -> str:
    return f"{architecture}_fold-{fold}.safetensors"


def weights_names(recipe: Recipe) -> list[str]:
    folds = range(1, recipe.split.folds + 1)
    return [weights_name(name, fold) for name in recipe.network.architectures for fold in folds]


def bids_label(text: str) -> str:
    """A model's or class's name as it is written in file names."""
    return re.sub(r"[^0-9A-Za-z]", "", text) or text.encode().hex()


def model_names() -> list[str]:
    """The models that ship with adflow."""
    return sorted(file.parent.name for file in MODELS_DIR.glob(f"*/{DESCRIPTION}"))


def resolve_trials(name_or_dir: str | Path) -> list[Path]:
    """The folder of a model, or of each finished trial of a study. A shipped model's name will do."""
    shipped = model_names()
    folder = MODELS_DIR / name_or_dir if name_or_dir in shipped else Path(name_or_dir)
    if (folder / DESCRIPTION).is_file():
        return [folder.resolve()]
    if trials := [file.parent.resolve() for file in folder.glob(f"trial-*/{DESCRIPTION}")]:
        return sorted(trials, key=lambda trial: (len(trial.name), trial.name))
    if folder.is_dir():
        raise ModelError(f"'{folder.name}' holds no {DESCRIPTION}: it is not a model, or is still training.")
    raise ModelError(f"The model '{folder.name}' is neither a folder nor one of: {', '.join(shipped)}.")


def resolve_model(name_or_dir: str | Path) -> Path:
    """The folder to predict with: of a study, its first trial."""
    first = resolve_trials(name_or_dir)[0]
    if first.parent == Path(name_or_dir).resolve() and first.name != "trial-1":
        raise ModelError(f"The first trial of '{first.parent.name}' has not finished training.")
    return first


def read_model(folder: Path) -> ModelInfo:
    """Read and check ``model.json``, and that the weights are those it lists: once, until a file changes."""
    files = [folder / DESCRIPTION, *sorted(folder.glob("*.safetensors"))]
    states = [(file.name, file.stat()) for file in files if file.is_file()]
    return _read_model(folder.resolve(), tuple((name, s.st_size, s.st_ctime_ns) for name, s in states))


def read_trials(name_or_dir: str | Path) -> dict[Path, ModelInfo]:
    """Each finished trial of a study, which must belong together."""
    trials = {folder: read_model(folder) for folder in resolve_trials(name_or_dir)}
    kinds = {(info.outputs, info.recipe.input, info.dataset, info.engine) for info in trials.values()}
    if len(kinds) > 1 or len({info.trial for info in trials.values()}) < len(trials):
        raise ModelError(f"The folders in '{Path(name_or_dir).name}' are not different trials of one study.")
    return trials


def read_arrays(file: Path) -> dict[str, np.ndarray]:
    """The content of one of a model's safetensors files."""
    where = f"In '{file.parent.name}', {file.name}"
    try:
        arrays = load_file(file)
    except (OSError, SafetensorError, TypeError):
        raise ModelError(f"{where} is missing or damaged, or is not a safetensors file.") from None
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ModelError(f"{where} holds weights that are not numbers (NaN or infinite).")
    return arrays


@lru_cache(maxsize=64)
def _read_model(folder: Path, state: object) -> ModelInfo:
    """``state`` only tells the cache that a file has changed."""
    try:
        info = _description(folder / DESCRIPTION)
    except (OSError, ValueError, RecursionError) as error:
        cause = why_unreadable(error)
        raise ModelError(f"The {DESCRIPTION} of '{folder.name}' cannot be used: {cause}.") from None
    for name in weights_names(info.recipe):
        _check_weights(folder / name, info)
    return info


def _check_weights(file: Path, info: ModelInfo) -> None:
    if not file.is_file():
        raise ModelError(f"The model '{file.parent.name}' lacks its weights file {file.name}.")
    where = f"In '{file.parent.name}', {file.name}"
    if (found := file_digest(file)) != info.weights.get(file.name):
        other = next((name for name, known in info.weights.items() if known == found), None)
        cause = f"holds the weights of {other}" if other else "is damaged, or is another model's"
        raise ModelError(f"{where} {cause}: its SHA-256 is not that in {DESCRIPTION}.")
    read_arrays(file)


def _description(file: Path) -> ModelInfo:
    if file.stat().st_size > _MOST_BYTES:
        raise ValueError(f"it is larger than {_MOST_BYTES // 2**20} MB")
    try:
        content = read_json(file)
    except ValueError as error:
        raise ValueError(f"it is not JSON ({error})") from None
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise ValueError("it has no format_version, so adflow did not write it")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"its format_version is {version}, and this adflow reads {FORMAT_VERSION}. Upgrade adflow"
        )
    return ModelInfo.model_validate(content)


def check_engine(info: ModelInfo, engine: str | None) -> None:
    """Refuse another engine's tissue maps: each engine draws the borders between tissues elsewhere."""
    if info.recipe.input.reads_tissues and engine != info.engine:
        raise ModelError(
            f"The model '{info.name}' was trained on tissue maps from the {info.engine or 'unnamed'} engine, "
            f"and cannot read those of the {engine or 'unnamed'} engine."
        )


def check_models(folders: Iterable[Path], engine: str | None, code: Path | None = None) -> list[ModelInfo]:
    """Read models that are to run together on one engine's derivatives, refusing any that cannot."""
    infos = [read_model(folder) for folder in folders]
    labels = [bids_label(info.name) for info in infos]
    for info, label in zip(infos, labels, strict=True):
        check_engine(info, engine)
        if info.recipe.network.code_sha256:
            checked_source(info.recipe.network, code)
        if labels.count(label) > 1:
            raise ModelError(f"Two models are called '{info.name}'. Change the name in one's {DESCRIPTION}.")
    return infos


def fingerprint(folder: Path) -> str:
    """A digest that changes when the model does. ``model.json`` holds the digests of the weights."""
    sizes = [file.stat().st_size for file in sorted(folder.glob("*.safetensors"))]
    return hashlib.sha256((folder / DESCRIPTION).read_bytes() + str(sizes).encode()).hexdigest()[:16]
