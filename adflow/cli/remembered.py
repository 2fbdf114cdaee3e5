"""The options that an output folder remembers: leaving one out asks for what was used before."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from adflow.bids.description import read_description
from adflow.bids.names import Scan
from adflow.bids.stored.migrate import UNKNOWN_TABLE, infer_record
from adflow.bids.stored.options import NONE, Choices, Record, Used, read_paths, read_record
from adflow.cohort.labels import demographics
from adflow.errors import AdflowError, DatasetError
from adflow.files import file_digest
from adflow.models import folder as models
from adflow.stats.norms import file as norms
from adflow.study.labels import read_row
from adflow.workflows.settings import Settings
from adflow.workflows.stages import are_private_norms, is_private_model

_LOST_IN_UPGRADE = "Scans that --upgrade processes again lose the results that need it"
Typed = Mapping[str, Sequence[str]]
"""The values of the options that the user has named."""


@dataclass(frozen=True)
class FileOption:
    """How to handle one of the remembered options."""

    find: Callable[[str], Path]
    """From what the user typed."""
    describe: Callable[[Path, Settings], Used]
    """Raises :class:`AdflowError` if the file cannot be used."""
    if_missing: str
    """What a run does without the file."""
    default: Sequence[str] = ()


def _by_name(path: Path, settings: Settings) -> Used:
    return Used(path.name)


def _norms(file: Path, settings: Settings) -> Used:
    if file.is_relative_to(norms.NORMS_DIR.resolve()):
        return Used(file.stem, is_shipped=True)
    is_private = are_private_norms(file, settings)
    return Used(norms.read_norms(file).name, file_digest(file)[:16], is_private=is_private)


def _atlas(file: Path, settings: Settings) -> Used:
    from adflow.anatomy.atlas import read_atlas  # It loads nibabel, which slows a rerun.

    atlas = read_atlas(file)
    return Used(atlas.name, atlas.digest)


def _model(folder: Path, settings: Settings) -> Used:
    if folder.is_relative_to(models.MODELS_DIR.resolve()):
        return Used(folder.name, is_shipped=True)
    is_private = is_private_model(folder, settings)
    return Used(models.read_model(folder).name, models.fingerprint(folder), is_private=is_private)


def _absolute(typed: str) -> Path:
    """A link keeps its own name, and its place beside an atlas's table."""
    return Path(typed).absolute()


OPTIONS = {
    "labels": FileOption(
        _absolute, _by_name, "Z-scores, predictions and change are kept, but no new ones are made"
    ),
    "masks": FileOption(lambda typed: Path(typed).resolve(), _by_name, "Scans keep the masks that they have"),
    "norms": FileOption(
        norms.resolve_norms, _norms, "Its z-scores are kept, but no new ones are made", [norms.BUNDLED]
    ),
    "atlas": FileOption(_absolute, _atlas, "Its volumes are kept, but no new ones are made"),
    "model": FileOption(
        models.resolve_model, _model, "Its predictions are kept, but no new ones are made", [models.BUNDLED]
    ),
}


def _default(option: str) -> list[Used]:
    return [Used(name, is_shipped=True) for name in OPTIONS[option].default]


def _are_same(first: Sequence[Used], second: Sequence[Used]) -> bool:
    return {(used.name, used.digest) for used in first} == {(used.name, used.digest) for used in second}


@dataclass
class _Recall:
    """Works out each option's files, and what to tell the user."""

    settings: Settings
    record: Record
    inferred: Record | None
    """What the results of an earlier release imply. None if the folder has its own record."""
    paths: Mapping[str, Path]
    named: Record = field(default_factory=dict)
    named_paths: dict[str, Path] = field(default_factory=dict)
    is_private: dict[str, bool] = field(default_factory=dict)
    """Of the files that were read, by :meth:`Used.key`. It changes when people join the dataset."""
    missing: set[str] = field(default_factory=set)
    notices: list[str] = field(default_factory=list)

    def files(self, option: str, typed: Typed) -> list[Path]:
        if option in typed:
            return self._as_typed(option, typed[option])
        if option in self.record:
            return self._as_remembered(option)
        return [OPTIONS[option].find(name) for name in OPTIONS[option].default]

    def _as_typed(self, option: str, values: Sequence[str]) -> list[Path]:
        if NONE in values and len(set(values)) > 1:
            raise DatasetError(f"--{option} {NONE} cannot be given together with a file.")
        handling = OPTIONS[option]
        files = list(dict.fromkeys(handling.find(value) for value in values if value != NONE))
        self.named[option] = [self._describe(option, file) for file in files]
        for file, used in zip(files, self.named[option], strict=True):
            if not used.is_shipped:
                self.named_paths[used.key(option)] = file
        return files

    def _as_remembered(self, option: str) -> list[Path]:
        handling, files, shown = OPTIONS[option], [], []
        for used in self.record[option]:
            file = handling.find(used.name) if used.is_shipped else self.paths.get(used.key(option))
            if cause := self._why_unusable(option, used, file):
                self.missing.add(option)
                is_lost = self.settings.upgrade and option != "masks"
                self.notices.append(
                    f"OUT_DIR was made with {used.as_option(option)}, {cause}. "
                    f"{_LOST_IN_UPGRADE if is_lost else handling.if_missing}. "
                    f"Name it again with --{option}."
                )
            elif file:
                files.append(file)
                shown.append(used.name if used.is_shipped else f"'{file}'")
        is_default, are_all_missing = shown == list(handling.default), bool(self.record[option]) and not shown
        if not is_default and not are_all_missing:
            self.notices.append(f"Reusing --{option} {' '.join(shown) or NONE}, as in an earlier run.")
        return files

    def _describe(self, option: str, file: Path) -> Used:
        used = OPTIONS[option].describe(file, self.settings)
        self.is_private[used.key(option)] = used.is_private
        return used

    def _why_unusable(self, option: str, used: Used, file: Path | None) -> str | None:
        if used.is_shipped:
            return None
        if file is None or not os.access(file, os.R_OK):
            return "which cannot be found"
        try:
            if self._describe(option, file).digest != used.digest:
                return "whose content has changed since"
            if option == "model":
                models.check_models([file], self.settings.engine, self.settings.network_code)
        except AdflowError as error:
            return f"which cannot be used ({str(error).rstrip('.')})"
        return None


def for_participants(settings: Settings, typed: Typed) -> tuple[Settings, Choices]:
    """The settings with the files of all these options. Says what is reused, and what is missing."""
    recall = _read_memory(settings)
    files = {option: recall.files(option, typed) for option in OPTIONS}
    settings = replace(
        settings,
        labels=next(iter(files["labels"]), None),
        masks_dir=next(iter(files["masks"]), None),
        norms=next(iter(files["norms"]), None),
        atlases=tuple(files["atlas"]),
        models=tuple(files["model"]),
        missing=frozenset(recall.missing),
        reused=frozenset(recall.record.keys() - typed.keys()),
        dropped=frozenset(option for option, used in recall.named.items() if not used),
    )
    return settings, _choices(recall)


def for_group(settings: Settings, typed: Typed) -> tuple[Settings, Choices]:
    """The group level uses only the labels. It names other options that differ from the folder's."""
    recall = _read_memory(settings)
    labels = next(iter(recall.files("labels", typed)), None)
    for before in recall.record.get("labels", ()) if "labels" in typed else ():
        if before != UNKNOWN_TABLE and not _is_same_table(labels, before, recall.paths):
            recall.notices.append(
                f"--labels differs from the '{before.name}' that OUT_DIR was made with, and replaces it. "
                "If it gives other ages or dates, run the participant level again."
            )
    recall.notices += _without_effect(settings, recall.record, typed)
    has_private = any(used.is_private for entries in recall.record.values() for used in entries)
    if has_private and not os.access(settings.private, os.R_OK):
        recall.notices.append(
            "The z-scores or predictions in the private folder are left out: name it with --private-dir."
        )
    dropped = frozenset(option for option, used in recall.record.items() if not used)
    atlases = tuple(Path(value) for value in typed.get("atlas", ()) if value != NONE)
    missing = frozenset(recall.missing)
    settings = replace(settings, labels=labels, atlases=atlases, missing=missing, dropped=dropped)
    return settings, _choices(recall)


def _is_same_table(file: Path | None, before: Used, paths: Mapping[str, Path]) -> bool:
    """Without the earlier path, only the names can be compared."""
    if file is None or file.name != before.name:
        return False
    return file.resolve() == paths.get(before.key("labels"), file).resolve()


def _without_effect(settings: Settings, record: Record, typed: Typed) -> Iterator[str]:
    for option in (option for option in typed if option != "labels"):
        handling, named = OPTIONS[option], None
        with suppress(AdflowError):  # It is not needed here, so it need not exist.
            named = [
                handling.describe(handling.find(value), settings) for value in typed[option] if value != NONE
            ]
        before = record.get(option, _default(option))
        if named is None or not _are_same(named, before):
            yield (
                f"--{option} {' '.join(typed[option])} had no effect: it differs from what OUT_DIR was made "
                f"with ({', '.join(used.name for used in before) or NONE}). Give it to the participant level."
            )


def _read_memory(settings: Settings) -> _Recall:
    out_dir, paths = settings.out_dir, read_paths(settings.private)
    if (record := read_record(out_dir)) is not None:
        return _Recall(settings, record, None, paths)
    inferred: Record = {}
    if read_description(out_dir):
        inferred = infer_record(out_dir, settings.private, partial(_age_and_sex, settings))
    return _Recall(settings, inferred, inferred, paths)


def _age_and_sex(settings: Settings, scan: Scan) -> tuple[float | None, str | None]:
    return demographics(read_row(settings.bids_dir, None, scan))


def _choices(recall: _Recall) -> Choices:
    """What to remember. This also prints the notices.

    A run on some people or sessions leaves the record as it is, unless it is the first to name a file.
    """
    selection, changes, inferred = recall.settings.selection, recall.named, recall.inferred
    bids_dir: Path | None = recall.settings.bids_dir
    if selection.participants or selection.sessions:
        bids_dir = None  # Such a job may have been given a copy with only its own scans.
        changes = {option: used for option, used in changes.items() if _is_new(option, used, inferred)}
        for option, used in recall.named.items():
            if option not in changes and not _are_same(used, recall.record.get(option, _default(option))):
                recall.notices.append(f"--{option} is not remembered, as this run is on selected scans only.")
    for notice in recall.notices:
        print(notice)
    return Choices(inferred or {}, changes, recall.named_paths, recall.is_private, bids_dir)


def _is_new(option: str, named: Sequence[Used], inferred: Record | None) -> bool:
    """Whether a file was named for an option of which the folder knows none."""
    if not named or inferred is None:
        return False
    return option not in inferred or inferred[option] == [UNKNOWN_TABLE]
