"""An evaluation folder: TSV tables, saliency maps, and ``evaluation.json``, which lists them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from adflow.bids.tsv import MISSING, unguarded, write_tsv
from adflow.errors import DatasetError
from adflow.files import read_json, remove_partials, write_json
from adflow.imaging.image import Image, save_image

SUMMARY = "evaluation.json"
PAGE = "evaluation.html"

Tables = dict[str, list[dict[str, Any]]]

_TEXT = (
    "model",
    "other_model",
    "trial",
    "person",
    "label",
    "predicted",
    "class",
    "column",
    "value",
    "group",
    "summary",
    "within",
)
"""Columns that stay text when they look like numbers."""


@dataclass(frozen=True)
class Results:
    folder: Path
    dataset: str
    models: dict[str, dict[str, Any]]
    """By name: ``classes``, ``target``, ``trained_on``, ``acknowledgement``, ``fingerprints`` by trial."""
    tables: list[str]
    maps: list[dict[str, str]]
    """Each saliency map's ``model``, ``method``, ``class`` and ``file``."""

    @classmethod
    def read(cls, folder: Path) -> "Results":
        """A finished evaluation."""
        results = cls._listed(folder)
        if missing := [file.name for file in results._files() if not file.exists()]:
            raise DatasetError(
                f"The evaluation in '{folder.name}' is unfinished: it lacks {missing[0]}. Run it again."
            )
        return results

    @classmethod
    def _listed(cls, folder: Path) -> "Results":
        try:
            content = read_json(folder / SUMMARY)
            return cls(folder, *(content[key] for key in ("dataset", "models", "tables", "maps")))
        except (OSError, ValueError, KeyError, TypeError):
            raise DatasetError(
                f"'{folder.name}' is not an output folder of `adflow-model evaluate`."
            ) from None

    def _files(self) -> list[Path]:
        names = [*(f"{name}.tsv" for name in self.tables), *(entry["file"] for entry in self.maps)]
        return [self.folder / Path(name).name for name in names]

    def table(self, name: str, model: str | None = None) -> pd.DataFrame:
        """A table, or one model's rows of it. It is empty if the evaluation did not write it."""
        if name not in self.tables:
            return pd.DataFrame()
        text = dict.fromkeys(_TEXT, str)
        frame = pd.read_csv(
            self.folder / f"{name}.tsv", sep="\t", dtype=text, keep_default_na=False, na_values=MISSING
        )
        for column in text.keys() & set(frame):
            frame[column] = frame[column].map(unguarded).astype(frame[column].dtype)
        return frame if model is None else frame[frame["model"] == model].drop(columns="model")

    def write(self, tables: Mapping[str, Sequence[Mapping[str, Any]]], images: Mapping[str, Image]) -> None:
        """Replace the earlier evaluation, if there is one. Its files go first, so the two never mix."""
        remove_partials(self.folder, lambda _: True)
        if (self.folder / SUMMARY).exists():
            for file in (self.folder / PAGE, *self._listed(self.folder)._files()):
                file.unlink(missing_ok=True)
        write_json(
            self.folder / SUMMARY, {key: value for key, value in vars(self).items() if key != "folder"}
        )
        for name in self.tables:
            write_tsv(self.folder / f"{name}.tsv", tables[name])
        for name, image in images.items():
            save_image(image, self.folder / name, in_template=True)


def check_output_folder(folder: Path) -> None:
    """Only an empty folder, or an earlier evaluation, is written into."""
    unfinished = set(folder.glob(f".*-{SUMMARY}"))
    if folder.exists() and not (
        folder.is_dir() and ((folder / SUMMARY).exists() or set(folder.iterdir()) == unfinished)
    ):
        raise DatasetError(f"'{folder.name}' is not empty and holds no evaluation. Choose a new folder.")
