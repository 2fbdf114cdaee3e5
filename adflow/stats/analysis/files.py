"""Where the results of an analysis are, and how they are replaced without touching the user's own files."""

import filecmp
import itertools
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adflow.bids.stored import older
from adflow.errors import DatasetError
from adflow.files import atomic, read_json, write_json


@dataclass(frozen=True)
class AnalysisFiles:
    folder: Path
    name: str
    """Letters and digits."""

    @classmethod
    def all_in(cls, folder: Path) -> list["AnalysisFiles"]:
        """Also those that a killed job left unfinished."""
        names = (file.stem.removeprefix("group_vbm-") for file in sorted(folder.glob("group_vbm-*.json")))
        return [cls(folder, name) for name in names if name.isalnum()]

    @classmethod
    def finished_in(cls, folder: Path) -> list["AnalysisFiles"]:
        return [files for files in cls.all_in(folder) if files.page.exists()]

    @classmethod
    def choose(cls, folder: Path, label: str, name: str, is_default: bool = False) -> "AnalysisFiles":
        """The place of the analysis that the user calls ``name``, whose letters and digits are ``label``.

        ``model_11`` and ``model1.1`` have the same label, so whichever comes second gets ``model11No2``.
        """
        present = cls.all_in(folder)
        for files in present:
            recorded = files.describe().get("Name")
            # Earlier releases recorded none. Theirs is replaced only if no other can be meant.
            is_plainly_meant = files.name == label and (is_default or name == label)
            if recorded == name or (recorded is None and is_plainly_meant):
                return files
        taken = {files.name.casefold() for files in present}
        labels = itertools.chain([label], (f"{label}No{number}" for number in itertools.count(2)))
        return cls(folder, next(label for label in labels if label.casefold() not in taken))

    def vbm(self, suffix: str) -> Path:
        return self.folder / f"group_vbm-{self.name}{suffix}"

    def regions(self, suffix: str = ".tsv") -> Path:
        return self.folder / f"group_regions-{self.name}{suffix}"

    def contrast(self, number: int, suffix: str) -> Path:
        return self.vbm(f"_contrast-{number}_{suffix}")

    @property
    def page(self) -> Path:
        """It is written last and removed first, so it marks a whole result."""
        return self.vbm(".html")

    @property
    def description(self) -> Path:
        return self.vbm(".json")

    @property
    def clusters(self) -> Path:
        return self.vbm("_clusters.tsv")

    def describe(self) -> dict[str, Any]:
        """The description, or nothing if it is missing or damaged."""
        try:
            return dict(read_json(self.description))
        except (OSError, ValueError, TypeError):
            return {}

    def own_files(self) -> list[Path]:
        """Those that adflow wrote, in the order in which to write them."""
        if not self.description.exists():
            return []
        recorded = self.describe().get("Files")
        found = self.folder.glob(f"group_*-{self.name}*")
        if recorded:
            return self._in_order([file for file in found if file.name in recorded])
        return self._in_order([file for file in found if older.analysis_of(file.name) == self.name])

    def _in_order(self, files: list[Path]) -> list[Path]:
        """The description first, as it lists the others, and the page last."""
        return sorted(files, key=lambda file: (file != self.description, file == self.page, file))

    def remove(self) -> None:
        for file in reversed(self.own_files()):
            file.unlink()

    @contextmanager
    def replacing(self) -> Iterator["AnalysisFiles"]:
        """Yield a hidden place to write to. Its files replace this analysis once the block has succeeded."""
        draft = AnalysisFiles(self.folder / f".partial-analysis-{self.name}", self.name)
        shutil.rmtree(draft.folder, ignore_errors=True)
        draft.folder.mkdir(parents=True)
        try:
            yield draft
            written = draft._in_order(list(draft.folder.iterdir()))
            write_json(draft.description, draft.describe() | {"Files": [file.name for file in written]})
            own = self.own_files()
            for target in (self.folder / file.name for file in written):
                if target.exists() and target not in own:
                    raise DatasetError(f"adflow did not write '{target}'. Move or rename it.")
            self.remove()
            for file in written:
                file.replace(self.folder / file.name)
        finally:
            shutil.rmtree(draft.folder, ignore_errors=True)

    def move(self, folder: Path) -> Path:
        """Into ``folder`` or, if the name is taken there, into a new folder inside it. Returns which."""
        files = self.own_files()
        places = itertools.chain([folder], (folder / f"earlier-{number}" for number in itertools.count(1)))
        place = next(place for place in places if not any(_differs(f, place / f.name) for f in files))
        for file in files:
            with atomic(place / file.name) as partial:
                shutil.copy2(file, partial)
        self.remove()
        return place


def _differs(file: Path, other: Path) -> bool:
    return other.exists() and not filecmp.cmp(file, other, shallow=False)
