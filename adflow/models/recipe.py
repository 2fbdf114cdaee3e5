"""Recipes: everything that defines a study, read from TOML. Importing this does not import torch."""

import math
import pkgutil
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from adflow.cohort.conditions import controls_first
from adflow.cohort.values import same_value
from adflow.data import DATA_DIR
from adflow.errors import ModelError

RECIPES_DIR = DATA_DIR / "recipes"
OWN_NETWORK = "own"
"""The architecture that ``--network-code`` defines."""
_MOST_VALUES = 2**27
"""In one scan's input: three channels of a whole brain at 0.5 mm."""

Count = Annotated[int, Field(ge=1)]
Millimetres = Annotated[int, Field(ge=1, le=512)]
Spacing = Annotated[float, Field(ge=0.5, le=512)]
Repeats = Annotated[int, Field(ge=1, le=1000)]
Positive = Annotated[float, Field(gt=0)]
Amount = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Derivative = Annotated[str, Field(pattern=r"^space-[\w{}]+_[\w-]+\.nii(\.gz)?$")]


class Section(BaseModel):
    """A table of a recipe, or of ``model.json``. A misspelt key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class InputSpec(Section):
    files: Annotated[tuple[Derivative, ...], Field(min_length=1)]
    """A channel each: what follows the scan's name. ``{template}`` is the engine's template space."""
    modulated: bool = False
    """Read plain tissue maps in their modulated form, unless SPM or other software made them."""
    origin: tuple[float, float, float]
    size: tuple[Millimetres, Millimetres, Millimetres]
    """The box that is read: its first 1 mm voxel in RAS coordinates, and its size in mm."""
    spacing: Spacing | tuple[Spacing, Spacing, Spacing] = 1.0
    scaling: Literal["none", "robust", "slice-minmax", "head-size"] = "none"
    sharpness: Annotated[float, Field(gt=1)] | None = None
    """Every image is blurred or sharpened to this value of :func:`adflow.imaging.sharpness.sharpness`."""
    covariates: tuple[Literal["age", "sex"], ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        steps = self.spacing if isinstance(self.spacing, tuple) else (self.spacing,) * 3
        values = len(self.files) * math.prod(math.ceil(n / s) for n, s in zip(self.size, steps, strict=True))
        if values > _MOST_VALUES:
            raise ValueError(f"a scan would have {values:,} values, and the limit is {_MOST_VALUES:,}")
        if self.sharpness and (self.reads_tissues or min(self.size) < 6):
            raise ValueError("sharpness is for T1w images, in a box whose sides are 6 mm or more")
        if self.scaling == "head-size" and not all("probseg" in file for file in self.files):
            raise ValueError("head-size scaling is for tissue maps")
        return self

    @property
    def reads_tissues(self) -> bool:
        return any("probseg" in file or "dseg" in file for file in self.files)


class NetworkSpec(Section):
    architectures: Annotated[tuple[str, ...], Field(min_length=1)]
    dropout: Fraction = 0.0
    pretrained: bool = False
    shrinkage_log_odds: Amount = 0.0
    """Above 0, the hippocampus networks learn that a tenth less volume raises the log odds by this much."""
    code_sha256: Sha256 | None = None
    weights_sha256: Sha256 | None = None
    """The digests of the user's own Python file and starting weights. Training sets them."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        known = [OWN_NETWORK] if self.code_sha256 else architecture_names()
        named = set(self.architectures)
        if not named <= set(known) or len(named) < len(self.architectures):
            raise ValueError(f"architectures must be among {', '.join(known)}, each at most once")
        return self


class CohortSpec(Section):
    label_column: str = "diagnosis"
    regress: bool = False
    """The column holds a number to estimate, and there are no classes."""
    conversion: tuple[str, str] | None = None
    within_months: Count | None = None
    """A person converted if their label went from the first of ``conversion`` to the second in this time."""
    classes: tuple[str, ...] = ()
    """In order; of two, the second is the positive one. Empty means every label that is found."""
    merge: dict[str, tuple[str, ...]] = {}
    select: tuple[str, ...] = ()
    match_years: Amount = 0.0
    """Above 0, the classes are matched on sex, and on age within this many years."""
    match_mean_years: Amount = 0.0
    """Above 0, matching goes on to drop people until the classes' mean ages are this close."""
    scans: Literal["first", "all"] = "first"
    shuffle_labels: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.conversion is None) != (self.within_months is None):
            raise ValueError("--conversion and --within go together")
        if self.conversion and same_value(*self.conversion):
            raise ValueError("a conversion needs two different labels")
        if self.regress and (self.conversion or self.classes or self.merge or self.match_years):
            raise ValueError("a --target has no classes to name, merge, match or convert between")
        return self

    @property
    def by_severity(self) -> list[int]:
        """The classes' indices: one that is named like controls, the others in their order, and AD last."""
        names = controls_first(self.classes, then=[name for name in self.classes if name != "AD"])
        return [self.classes.index(name) for name in names]

    @property
    def control(self) -> int:
        return self.by_severity[0] if self.classes else 0


class SplitSpec(Section):
    test: Fraction = 0.2
    folds: Repeats = 5
    validation: Annotated[float, Field(gt=0, lt=1)] = 0.15
    """With one fold, the share of the whole cohort that validates."""
    trials: Repeats = 1
    rotate_test: bool = False
    """Cross-validation: each run of 1 / ``test`` trials tests every person once."""
    nested: bool = False
    """With three or more folds, calibrate their average by nested cross-validation."""
    group_by: str | None = None
    """A column such as ``site``. People with the same value are held out together."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.folds == 1 and self.test + self.validation >= 1:
            raise ValueError("test and validation leave nobody to train on")
        if self.rotate_test and not 0 < self.test <= 0.5:
            raise ValueError("rotate_test needs a test share above 0 and at most 0.5")
        return self

    @property
    def trials_a_repeat(self) -> int:
        return round(1 / self.test) if self.rotate_test else 1

    @property
    def inner_folds(self) -> int:
        """Nested cross-validation trains one more network for each pair of folds, on neither of them."""
        return math.comb(self.folds, 2) if self.nested and self.folds > 2 else 0


class TrainingSpec(Section):
    epochs: Count = 30
    emphasize: tuple[str, ...] = ()
    """Conditions such as ``cdr >= 1``. An epoch shows a scan once more for each that it meets."""
    balance_classes: bool = False
    """Weight the loss so that each class counts equally. Calibration restores their true shares."""
    batch_size: Count = 32
    micro_batch: Count = 32
    """Samples in memory at once. Their gradients are accumulated up to ``batch_size``."""
    optimizer: Literal["nesterov", "adam", "adamw"] = "adamw"
    learning_rate: Positive = 1e-3
    momentum: Annotated[float, Field(gt=0, lt=1)] = 0.9
    weight_decay: Amount = 0.0
    decay_biases: bool = False
    schedule: Literal["cosine", "step", "plateau"] = "cosine"
    rate_factor: Positive = 0.1
    rate_epochs: Count = 2
    """The epochs in a step, or the epochs without a gain after which a plateau lowers the rate."""
    rate_cuts: Count = 3
    rate_window: Count = 1
    """A plateau is judged on the median loss of this many validations, so one lucky epoch does not count."""
    keep_best: bool = False
    """Keep the weights with the least validation loss, and not the last."""
    stop_patience: Annotated[int, Field(ge=0)] = 0
    """Validations without a gain in the moving average of accuracy that end training; 0 never stops."""
    stop_gain: Amount = 5e-4
    stop_window: Count = 5
    validate_every: Count = 1
    mixed_precision: bool = True
    """Train in 16 bits on a GPU, and on a CPU that has bfloat16 instructions. Predictions use 32."""
    checkpoint_minutes: Amount = 2.0


class AugmentationSpec(Section):
    """The largest change of each kind. Each sample's is drawn uniformly, in either direction."""

    rotation_degrees: Amount = 0.0
    scale: Fraction = 0.0
    shift_mm: Amount = 0.0
    contrast: Fraction = 0.0
    gamma: Fraction = 0.0
    mirror: bool = False
    blur_mm: Amount = 0.0
    """The standard deviation of a Gaussian, drawn from 0 up."""


class AgeSpec(Section):
    adjust: bool = False
    """Judge each score against those of healthy people of the same age."""
    healthy_below: Amount = 0.0
    """Below this age, people without a label count as healthy for that."""


class Recipe(Section):
    input: InputSpec
    network: NetworkSpec
    cohort: CohortSpec = CohortSpec()
    split: SplitSpec = SplitSpec()
    training: TrainingSpec = TrainingSpec()
    augmentation: AugmentationSpec = AugmentationSpec()
    age: AgeSpec = AgeSpec()
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Of two classes, the calibrated probability from which the second is chosen. None is Youden's."""
    seed: Annotated[int, Field(ge=0)] = 0
    description: str = ""
    definitions: str = ""
    """A sentence for the methods text that says what the classes or the target mean."""
    notes: str = ""
    """Markdown for the model card, such as the data's credits and terms."""
    acknowledgement: str = ""
    """What the data's owners ask every result to say. It goes in the card and in each run's methods text."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.cohort.regress and self.age.adjust:
            raise ValueError("age.adjust is for classes, and not for a --target")
        return self


def architecture_names() -> list[str]:
    """The modules of :mod:`adflow.models.architectures`, found without importing them."""
    modules = pkgutil.iter_modules([str(Path(__file__).with_name("architectures"))])
    return sorted(module.name for module in modules if not module.name.startswith("_"))


def recipe_names() -> list[str]:
    return sorted(file.stem for file in RECIPES_DIR.glob("*.toml"))


def load_recipe(name_or_file: str, changes: Mapping[str, Any] | None = None) -> Recipe:
    """A shipped recipe or a TOML file, with ``changes`` such as ``{"training.epochs": 5}``."""
    return _checked(_read(name_or_file, Path(), ()), changes or {}, Path(name_or_file).name)


def change_recipe(recipe: Recipe, changes: Mapping[str, Any]) -> Recipe:
    return _checked(recipe.model_dump(), changes, "of the model")


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    message, place = problem["msg"], ".".join(map(str, problem["loc"][:3]))
    if problem["type"] == "extra_forbidden":
        sections = {
            name: getattr(field.annotation, "model_fields", ()) for name, field in Recipe.model_fields.items()
        }
        known = [f"{section}.{name}" for section, fields in sections.items() for name in fields]
        near = [name for name in known if name.endswith(f".{place}")] or get_close_matches(
            place, known, 1, 0.8
        )
        message = "there is no such setting" + (f"; try {near[0]}" if near else "")
    return f"{place}: {message.removeprefix('Value error, ')}".removeprefix(": ")


def why_unreadable(error: Exception) -> str:
    """A few words on the error that reading or validating a JSON file raised."""
    if isinstance(error, ValidationError):
        return first_problem(error)
    return str(getattr(error, "strerror", error))


def _checked(content: dict[str, Any], changes: Mapping[str, Any], name: str) -> Recipe:
    for key, value in changes.items():
        section, _, field = key.rpartition(".")
        content = _overlaid(content, {section: {field: value}} if section else {field: value})
    try:
        return Recipe.model_validate(content)
    except ValidationError as error:
        raise ModelError(f"The recipe {name} is not valid: {first_problem(error)}.") from None


def _read(name: str, folder: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    file = (RECIPES_DIR / f"{name}.toml" if name in recipe_names() else folder / name).resolve()
    if not file.is_file():
        raise ModelError(f"The recipe '{name}' is neither a file nor one of {', '.join(recipe_names())}.")
    if file in children:
        raise ModelError(f"The recipe {file.name} extends itself.")
    try:
        content = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ModelError(f"The recipe {file.name} is not TOML: {error}.") from None
    if "extends" not in content:
        return content
    return _overlaid(_read(str(content.pop("extends")), file.parent, (*children, file)), content)


def _overlaid(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    """``top`` over ``base``, key by key within each section."""
    both = {key for key in top if isinstance(top[key], dict) and isinstance(base.get(key), dict)}
    return base | top | {key: base[key] | top[key] for key in both}
