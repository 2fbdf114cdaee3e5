"""The labels, norms, masks, atlases and models that an output folder was made with.

The output folder knows them by name and digest. Only the private folder has their paths.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from adflow.bids.locks import lock_shared_files
from adflow.bids.private import is_in_use, make_private_folder, private_folder, why_unusable
from adflow.errors import DatasetError
from adflow.files import remove_partials, write_text

log = logging.getLogger(__name__)

NONE = "none"
"""Given in place of a file, to do without one."""
_PATHS, _BIDS_DIR = "paths.json", "BIDS_DIR"


@dataclass(frozen=True)
class Used:
    name: str
    digest: str = ""
    """Labels and masks have none: they get corrected, and a short table could be guessed from it."""
    is_shipped: bool = False
    """Such norms and models are found by their name."""
    is_private: bool = False
    """Whether its results lie in the private folder."""

    def key(self, option: str) -> str:
        return f"{option} {self.name} {self.digest}".strip()

    def as_option(self, option: str) -> str:
        return f"--{option} '{self.name}'" if self.name else f"a file for --{option}"


Record = dict[str, list[Used]]
"""By an option's name. An empty list stands for ``none``, and an absent option for its default."""

_RECORD, _PATHS_BY_KEY = TypeAdapter(Record), TypeAdapter(dict[str, Path])


def read_record(out_dir: Path) -> Record | None:
    """None for a new folder, or one of an earlier release."""
    try:
        return _RECORD.validate_json(_record_file(out_dir).read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        raise DatasetError("logs/options.json is damaged. Delete it, and name your options again.") from None


def read_paths(private: Path) -> dict[str, Path]:
    """By :meth:`Used.key`. There are none if the folder is out of reach."""
    try:
        return _PATHS_BY_KEY.validate_json((private / _PATHS).read_bytes())
    except (OSError, ValueError):
        return {}


@dataclass(frozen=True)
class Choices:
    """What a run adds to the record."""

    implied: Record
    """By the results of an earlier release. It counts only while the folder has no record."""
    named: Record
    paths: Mapping[str, Path]
    """By :meth:`Used.key`. Those of recorded files go into the private folder, where that is possible."""
    is_private: Mapping[str, bool]
    """By the same keys: what now holds for the files that this run has read."""
    bids_dir: Path | None
    """It is kept with the paths, but the private folder is not made for its sake."""

    def remember(self, out_dir: Path, private_dir: Path | None) -> None:
        private = private_folder(out_dir, private_dir)
        with lock_shared_files(out_dir):
            earlier, earlier_paths = read_record(out_dir), read_paths(private)
            record = self._updated(self.implied if earlier is None else earlier)
            keys = {used.key(option) for option, entries in record.items() for used in entries}
            paths = {key: path for key, path in {**earlier_paths, **self.paths}.items() if key in keys}
            bids_dir = self.bids_dir or earlier_paths.get(_BIDS_DIR)
            if bids_dir and (paths or is_in_use(private)):
                paths[_BIDS_DIR] = bids_dir
            if paths != earlier_paths and not why_unusable(out_dir, private_dir):
                remove_partials(make_private_folder(out_dir, private_dir), _PATHS.__eq__)
                write_text(private / _PATHS, _PATHS_BY_KEY.dump_json(paths, indent=2).decode() + "\n")
            if record != earlier:
                write_text(_record_file(out_dir), _RECORD.dump_json(record, indent=2).decode() + "\n")

    def _updated(self, record: Record) -> Record:
        def updated(option: str, used: Used) -> Used:
            return replace(used, is_private=self.is_private.get(used.key(option), used.is_private))

        entries = (record | self.named).items()
        return {option: [updated(option, used) for used in files] for option, files in entries}


def private_digests(out_dir: Path) -> set[str]:
    """Of the recorded norms and models whose results belong in the private folder."""
    record = read_record(out_dir) or {}
    return {used.digest for files in record.values() for used in files if used.is_private}


def remembered_labels(out_dir: Path, private: Path) -> Path | None:
    """The table that the folder was made with, if any. Other tables cannot stand in for one that is lost."""
    for used in (read_record(out_dir) or {}).get("labels", ()):
        path = read_paths(private).get(used.key("labels"))
        if not (path and path.exists()):
            raise DatasetError(
                f"These results were made with {used.as_option('labels')}, which cannot be found. "
                f"Name it with --labels, or give --labels {NONE} to do without it."
            )
        log.info("Reusing --labels '%s', as in an earlier run.", path)
        return path
    return None


def remembered_dataset(private: Path) -> Path | None:
    """Where the raw dataset was in the last run on all of it."""
    return read_paths(private).get(_BIDS_DIR)


def _record_file(out_dir: Path) -> Path:
    return out_dir / "logs" / "options.json"
