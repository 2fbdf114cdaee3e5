"""A recipe's training on a cohort: the shareable model folder, and the folder that names people."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from adflow.bids.tsv import read_tsv, write_tsv
from adflow.cohort.columns import column_key
from adflow.errors import ModelError
from adflow.files import digest, file_digest, read_json, remove_partials, write_json
from adflow.models.folder import DESCRIPTION, ModelInfo, fingerprint, weights_name
from adflow.models.network import outline_network
from adflow.models.recipe import Recipe, first_problem
from adflow.models.source import Source
from adflow.training.cohort import Cohort
from adflow.training.splits import Trial

_IMAGES = "version of the images"
_BATCH_NORM_SIZE = "size of batch normalisation"
_IDENTITY, _SPLITS = "study.json", "splits.tsv"
_FREE_SETTINGS = {
    "description": True,
    "definitions": True,
    "notes": True,
    "acknowledgement": True,
    "training": {"checkpoint_minutes", "micro_batch", "mixed_precision"},
}
"""What may change between the jobs of one experiment, for instance after running out of memory."""


@dataclass(frozen=True)
class Start:
    """An existing model that training goes on from."""

    folder: Path
    info: ModelInfo


@dataclass(frozen=True)
class Experiment:
    folder: Path
    name: str
    source: Source
    recipe: Recipe
    cohort: Cohort
    trials: Sequence[Trial]
    start: Start | None
    code: Path | None = None
    """The user's own network."""

    @property
    def private(self) -> Path:
        """Splits, checkpoints and the cache."""
        return _private(self.folder)

    def model_folder(self, trial: Trial) -> Path:
        return self.folder / f"trial-{trial.number}" if len(self.trials) > 1 else self.folder

    def record(self, trial: Trial, architecture: str, fold: int) -> Path:
        """A network's history and validation scores. It is written last, and marks the fold as done."""
        name = Path(weights_name(architecture, fold)).with_suffix(".json")
        return self.private / f"trial-{trial.number}" / name

    def is_inner(self, fold: int) -> bool:
        """Such a network only serves calibration, and its weights are not kept."""
        return fold > self.recipe.split.folds

    def is_trained(self, trial: Trial, architecture: str, fold: int) -> bool:
        weights = self.model_folder(trial) / weights_name(architecture, fold)
        return (weights.exists() or self.is_inner(fold)) and self.record(trial, architecture, fold).exists()

    def is_complete(self, trial: Trial) -> bool:
        return (self.model_folder(trial) / DESCRIPTION).exists()

    def networks(self) -> list[tuple[str, int]]:
        """The architecture and fold of each network in a trial. Inner folds are numbered after the others."""
        folds = range(1, self.recipe.split.folds + self.recipe.split.inner_folds + 1)
        return [(name, fold) for name in self.recipe.network.architectures for fold in folds]

    def check_folder(self) -> None:
        """Refuse a folder that holds anything but this same experiment."""
        # Looked at before the identity file, which another job writes before any weights.
        occupied = _is_occupied(self.folder)
        if self._identity_file.exists() and _has_work(self.folder):
            self.check_same_experiment()
        elif occupied:
            raise ModelError(f"'{self.folder.name}' already exists and is not empty. Choose a new folder.")

    def check_same_experiment(self) -> None:
        """Refuse to go on if the folder was begun with other settings or data."""
        known = read_json(self._identity_file)
        known["recipe"] = _with_defaults(known["recipe"])
        size = known.get(_BATCH_NORM_SIZE, self._batch_norm_size)
        if size != self._batch_norm_size and known["recipe"] == _fixed_settings(self.recipe):
            raise ModelError(
                f"'{self.folder.name}' was begun with training.micro_batch={size}. Its networks normalise "
                "over those samples, so that cannot change. Set it again, or choose a new folder."
            )
        if changed := [part for part, value in self._identity().items() if known.get(part) != value]:
            raise ModelError(
                f"'{self.folder.name}' was begun with another {changed[0]}. Repeat the original command, "
                f"or choose a new folder, or delete it and '{self.private.name}'."
            )
        file = self.private / _SPLITS
        if file.exists() and _roles(read_tsv(file)) != _roles(self._split_rows()):
            raise ModelError(
                f"'{self.folder.name}' was begun with another split of the people, so it could be tested on "
                "people who trained it. Finish it with the software that began it, or choose a new folder."
            )

    def begin(self) -> None:
        """Mark the folders as this experiment's, and save the splits."""
        self.check_folder()
        was_another = self._identity_file.exists() and read_json(self._identity_file) != self._identity()
        if was_another and not _has_work(self.folder):
            for record in self.private.glob("trial-*/*.json"):  # or its inner folds would count
                record.unlink(missing_ok=True)
        write_json(self._identity_file, self._identity())
        write_tsv(self.private / _SPLITS, self._split_rows())
        rows = [
            {"name": name, "reason": why} for why, names in self.cohort.left_out.items() for name in names
        ]
        write_tsv(self.private / "left_out.tsv", rows, ["name", "reason"])

    def tidy(self, trial: Trial) -> None:
        """Delete what killed jobs left of a trial that is now complete."""
        records = self.record(trial, *self.networks()[0]).parent
        for checkpoint in records.glob("*.checkpoint"):
            checkpoint.unlink(missing_ok=True)
        for folder in (records, self.model_folder(trial)):
            remove_partials(folder, lambda _: True)

    @property
    def _identity_file(self) -> Path:
        return self.private / _IDENTITY

    @cached_property
    def _batch_norm_size(self) -> int | None:
        """The samples that batch normalisation sees at once, if a network has it."""
        recipe, classes = self.recipe, len(self.cohort.classes)
        networks = (
            outline_network(name, recipe, classes, self.code) for name in recipe.network.architectures
        )
        size = min(recipe.training.micro_batch, recipe.training.batch_size)
        return size if any(network.normalises_batches for network in networks) else None

    def _identity(self) -> dict[str, Any]:
        members = [(m.scan.name, m.person, m.label, m.age, m.sex) for m in self.cohort.everyone]
        group = self.recipe.split.group_by
        groups = [m.cells[column_key(group)] for m in self.cohort.members] if group else []
        files = [file for m in self.cohort.everyone for file in self.source.files(m.scan, self.recipe.input)]
        return {
            "recipe": _fixed_settings(self.recipe),
            "cohort": digest([*members, *groups]),
            _IMAGES: digest([_checksum(file) for file in files]),
            _BATCH_NORM_SIZE: self._batch_norm_size,
            "engine": self.source.engine,
            "starting model": self.start and fingerprint(self.start.folder),
        }

    def _split_rows(self) -> Iterator[dict[str, Any]]:
        for trial in self.trials:
            for member in self.cohort.members:
                row = member.scan.columns | {"label": member.label, "trial": trial.number}
                for number, fold in enumerate(trial.folds, 1):
                    held_out = "validation" if member.person in fold.validation else "test"
                    row[f"fold_{number}"] = "train" if member.person in fold.train else held_out
                yield row


def _roles(rows: Iterable[Mapping[str, Any]]) -> list[list[str]]:
    """Of each row of the splits, the scan and what it is used for in each fold."""
    return [[row[name] for name in row if name == "scan" or name.startswith("fold_")] for row in rows]


def _private(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.training")


def _is_occupied(folder: Path) -> bool:
    return folder.exists() and (not folder.is_dir() or any(folder.iterdir()))


def _has_work(folder: Path) -> bool:
    """An experiment that left no weights and no checkpoint has nothing to lose."""
    return _is_occupied(folder) or any(_private(folder).glob("trial-*/*.checkpoint"))


def _fixed_settings(recipe: Recipe) -> dict[str, Any]:
    return recipe.model_dump(mode="json", exclude=_FREE_SETTINGS)  # type: ignore[arg-type]


def _with_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """An experiment's stored settings, and the defaults of those that adflow did not have then."""
    try:
        return _fixed_settings(Recipe.model_validate(settings))
    except ValidationError as error:
        raise ModelError(f"This adflow cannot go on with the training: {first_problem(error)}.") from None


def _checksum(image: Path) -> str:
    """Of an image's content. A gzip file ends with one, which saves reading a whole cohort."""
    if image.suffix != ".gz" or image.stat().st_size < 8:
        return file_digest(image)
    with image.open("rb") as file:
        file.seek(-8, os.SEEK_END)
        return file.read().hex()
