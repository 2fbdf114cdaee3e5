"""Finding the T1w scans of a raw BIDS dataset.

pybids parses the names for a filter file. Its index is not built, since that takes minutes for a large
dataset and stops at faults in files that adflow never reads.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations, product
from pathlib import Path
from typing import Any

from adflow.bids.names import Scan
from adflow.errors import DatasetError, ScanError
from adflow.files import decode_text, read_json

SCANNER_COLUMNS = {
    "manufacturer": "Manufacturer",
    "scanner_model": "ManufacturersModelName",
    "field_strength": "MagneticFieldStrength",
}
"""All that derivatives take over from a scan's sidecars, by the column that each becomes in tables."""
SUFFIXES = ("T1w", "UNIT1")
"""Of the files that are processed. MP2RAGE's uniform image is used unless a T1w has the same entities."""

_FILTER_KEYS = {"t1w", "t2w", "flair", "bold", "sbref", "fmap", "roi", "dwi", "asl", "m0scan", "pet"}
_QUERY = re.compile(r"<?Query\.(NONE|ANY|REQUIRED|OPTIONAL)(: \d>)?")
"""A constant of pybids in a filter file, as pybids prints it."""
_MAGNITUDE_T1W = re.compile(rf"(?!.*_part-(phase|real|imag)_)sub-.*_({'|'.join(SUFFIXES)})\.nii(\.gz)?")
_LIKE_A_T1W = re.compile(r"(?!\.)(.*[\W_])?(t1w?|unit1|mprage)([\W_].*)?\.nii(\.gz)?", re.IGNORECASE)
_WELL_NAMED = re.compile(r"sub-[^_]+(_[a-z]+-[^_]+)*_(?!(?i:t1w?|unit1|mprage)\.)[^\W_]+\.nii(\.gz)?")
"""Another kind of image, such as ``sub-01_mod-T1w_defacemask.nii``."""


@dataclass(frozen=True)
class Selection:
    """Which scans a run is about. Labels may be given with or without ``sub-`` and ``ses-``."""

    participants: Sequence[str] = ()
    sessions: Sequence[str] = ()
    filter_file: Path | None = None
    shard: tuple[int, int] = (1, 1)
    """Part I of N, counted from 1."""

    @property
    def people(self) -> list[str]:
        """The names of ``participants``' folders, sorted."""
        return sorted({f"sub-{label.removeprefix('sub-')}" for label in self.participants})

    @property
    def is_everything(self) -> bool:
        return not (self.participants or self.sessions or self.filter_file) and self.shard == (1, 1)


@dataclass(frozen=True)
class Found:
    files: list[Path] = field(default_factory=list)
    """Relative to the dataset's root."""
    refused: dict[str, str] = field(default_factory=dict)
    """The names of files that cannot be told apart or placed, with the cause."""
    without_t1w: list[str] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)
    """The same participants' T1w files that the selection leaves out."""
    participant: str = ""
    """Whose folder was listed, if only one was."""
    unused: dict[str, str] = field(default_factory=dict)
    """The names of files that look like a T1w but are not taken for a scan, with the cause."""

    @property
    def unused_notices(self) -> list[str]:
        return [f"{name} is not used: {cause}." for name, cause in self.unused.items()]


def scan_of(file: Path) -> Scan:
    return Scan(file.name.rpartition(".nii")[0].rpartition("_")[0])


def looks_like_t1w(name: str) -> bool:
    """Whether a file's name is that of a scan, or would be but for a fault such as text after its suffix."""
    if _MAGNITUDE_T1W.fullmatch(name):
        return True
    return bool(_LIKE_A_T1W.fullmatch(name)) and not _WELL_NAMED.fullmatch(name) and "_part-" not in name


def find_t1w(root: Path, selection: Selection) -> Found:
    """The selected T1w files. Only the selected participants' folders are opened."""
    return merge(find_by_participant(root, selection))


def find_by_participant(root: Path, selection: Selection) -> Iterator[Found]:
    """Each person's files in turn, so that work can begin before a large dataset has been listed."""
    passes, people = _filter(selection.filter_file), _participants(root, selection.people)
    sessions = sorted({f"ses-{label.removeprefix('ses-')}" for label in selection.sessions})
    if missing := [s for s in sessions if not any(_is_folder(f"{root}/{p}/{s}") for p in people)]:
        raise DatasetError(f"No selected participant has the session {', '.join(missing)}.")
    (index, count), any_found = selection.shard, False
    unused: list[str] = []
    for person in people[index - 1 :: count]:
        found = _list_person(root, person, sessions, passes)
        any_found = any_found or not found.without_t1w
        unused = unused or found.unused_notices
        yield found
    if count == 1 and not any_found:
        rule = "No T1w scan matches. Scans are sub-*/[ses-*/]anat/sub-*_T1w.nii[.gz]."
        raise DatasetError(" ".join([rule, *unused[:1]]))


def _list_person(root: Path, person: str, sessions: Sequence[str], passes: Callable[[Path], bool]) -> Found:
    """Sort one person's files into those that are processed, refused, unused or not selected."""
    found, selected = Found(participant=person), list[Path]()
    listed, faults = _t1w_files(root, person)
    for file in listed:
        if not (cause := _why_unused(file, listed)):
            wanted = (not sessions or scan_of(file).session_id in sessions) and passes(file)
            (selected if wanted else found.passed_over).append(file)
        elif not sessions or file.parts[1] in sessions:
            found.unused[file.name] = cause
    for session, cause in faults.items():
        if not (sessions and session) or session in sessions:
            name = "_".join(filter(None, [person, session, "T1w.nii*"]))
            found.refused[name] = f"its folder cannot be read: {cause}"
    names = Counter(map(scan_of, selected))
    for file in selected:
        if cause := _naming_fault(file, names):
            found.refused[file.name] = cause
        else:
            found.files.append(file)
    if not (found.files or found.refused):
        found.without_t1w.append(person)
    return found


def merge(parts: Iterable[Found]) -> Found:
    whole = Found()
    for part in parts:
        whole.files.extend(part.files)
        whole.refused.update(part.refused)
        whole.without_t1w.extend(part.without_t1w)
        whole.passed_over.extend(part.passed_over)
        whole.unused.update(part.unused)
    return whole


def check_readable(path: Path) -> None:
    """Raise :class:`ScanError` for a file that is only a stand-in for its content."""
    if path.is_symlink() and not path.exists():
        raise ScanError("the file is a link to missing content; in a DataLad dataset, run `datalad get`")
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise ScanError(f"the file cannot be read: {error.strerror}") from error
    if not start:
        raise ScanError("the file is empty")
    if start.startswith(b"version https://git-lfs"):
        raise ScanError("the file is a Git LFS pointer; run `git lfs pull`")


def scanner_metadata(root: Path, file: Path) -> dict[str, Any]:
    metadata = read_sidecars(root, file)
    return {name: metadata[name] for name in SCANNER_COLUMNS.values() if name in metadata}


def read_sidecars(root: Path, file: Path) -> dict[str, Any]:
    """The fields of all sidecars that apply to ``file``. Nearer ones win."""
    parts, suffix = scan_of(file).name.split("_"), file.name.rpartition("_")[2].partition(".")[0]
    # The possible names are tried, since listing the root of a large dataset for each scan is slow.
    subsets = [subset for size in range(len(parts) + 1) for subset in combinations(parts, size)]
    metadata: dict[str, Any] = {}
    for folder, subset in product(reversed(file.parents), subsets):
        if os.path.lexists(sidecar := root / folder / "_".join([*subset, f"{suffix}.json"])):
            metadata |= _read_sidecar(sidecar)
    return metadata


def _read_sidecar(path: Path) -> dict[str, Any]:
    """Converters write ``NaN``, which is read as null, and copy bytes from DICOM that are not UTF-8."""
    if not path.exists():
        raise ScanError(
            f"its sidecar {path.name} is a link to missing content; in a DataLad dataset, run `datalad get`"
        )
    try:
        return {**json.loads(decode_text(path.read_bytes()), parse_constant=lambda _: None, strict=False)}
    except (OSError, ValueError, TypeError) as error:
        raise ScanError(f"its sidecar {path.name} is not a readable JSON object") from error


def _participants(root: Path, people: list[str]) -> list[str]:
    if not root.is_dir():
        raise DatasetError(f"BIDS_DIR '{root}' is not a folder.")
    if not people:
        people = _folders(root, "sub-")
        if not people:
            raise DatasetError(f"'{root}' is not a BIDS dataset: it has no sub-* folder.")
        return people
    if missing := [person for person in people if "/" in person or not (root / person).is_dir()]:
        hint = " Separate labels with spaces." if any("," in person for person in missing) else ""
        raise DatasetError(f"The dataset has no participant {', '.join(missing)}.{hint}")
    return people


def _is_folder(path: str) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (Path.is_dir stops at another person's unreadable folder)


def _folders(parent: Path, prefix: str) -> list[str]:
    """Sorted. Only links cost a request of their own to the file system."""
    with os.scandir(parent) as entries:
        named = [entry for entry in entries if entry.name.startswith(prefix)]
    return sorted(e.name for e in named if (_is_folder(e.path) if e.is_symlink() else e.is_dir()))


def _t1w_files(root: Path, person: str) -> tuple[list[Path], dict[str, str | None]]:
    """What looks like a T1w, and why a session cannot be listed. The session "" is the person's folder."""
    files, faults, sessions = [], {}, [""]
    for session in sessions:
        folder = Path(person, session, "anat")
        try:
            if not session:
                sessions += _folders(root / person, "ses-")
            with suppress(FileNotFoundError, NotADirectoryError), os.scandir(root / folder) as entries:
                files += [folder / entry.name for entry in entries if looks_like_t1w(entry.name)]
        except OSError as error:
            faults[session] = error.strerror
    return sorted(files), faults


def _why_unused(file: Path, listed: Sequence[Path]) -> str | None:
    if not _MAGNITUDE_T1W.fullmatch(file.name):
        return "a scan's name must begin with sub- and end in _T1w.nii or _T1w.nii.gz"
    twin = f"{scan_of(file).name}_T1w.nii"
    if "_UNIT1." in file.name and any(other.name in (twin, f"{twin}.gz") for other in listed):
        return "the T1w of the same name is used"
    return None


def _naming_fault(file: Path, names: Counter[Scan]) -> str | None:
    scan = scan_of(file)
    if names[scan] > 1:
        return "another file has the same name; keep either the .nii or the .nii.gz"
    if scan.folder != file.parent:
        return "the participant or session in its name is not that of its folder"
    if any(part.startswith(("space-", "desc-")) for part in scan.name.split("_")):
        return "its name has a space- or desc- entity, so it is a derivative and not a raw scan"
    return None


def _filter(path: Path | None) -> Callable[[Path], bool]:
    if path is None:
        return lambda file: True
    from bids.layout import Config, parse_file_entities  # half a second

    known = list(Config.load("bids").entities.values())
    query = _read_filter(path, {"regex_search", *(entity.name for entity in known)})
    regex = bool(query.pop("regex_search", False))
    return lambda file: _wanted(parse_file_entities(f"/{file.as_posix()}", known), query, regex)


def _read_filter(path: Path, entities: set[str]) -> dict[str, Any]:
    """The ``t1w`` query of a filter file, in the form that sMRIPrep and fMRIPrep take."""
    try:
        queries = {key.lower(): dict(value) for key, value in read_json(path).items()}
        query = queries.get("t1w", {})  # The others are for images that adflow does not read.
    except (OSError, ValueError, AttributeError, TypeError):
        raise DatasetError(
            f'The filter file {path.name} must be JSON such as {{"t1w": {{"acquisition": "mprage"}}}}.'
        ) from None
    if unknown := sorted(set(queries) - _FILTER_KEYS):
        raise DatasetError(
            f"The filter file has a query for '{unknown[0]}'. The one that adflow reads is 't1w'."
        )
    if unknown := sorted(set(query) - entities):
        raise DatasetError(
            f"The filter file names '{unknown[0]}', which is not one of: {', '.join(sorted(entities))}."
        )
    return query


def _wanted(entities: Mapping[str, Any], query: Mapping[str, Any], regex: bool) -> bool:
    return all(
        any(_matches(entities.get(name), one, regex) for one in (wish if isinstance(wish, list) else [wish]))
        for name, wish in query.items()
    )


def _matches(value: Any, wish: Any, regex: bool) -> bool:
    """``null`` asks for the entity's absence and ``"*"`` for its presence. Run 1 is run 01."""
    if named := _QUERY.fullmatch(str(wish)):
        return named[1] == "OPTIONAL" or (value is None) == (named[1] == "NONE")
    if value is None or wish is None:
        return value is wish
    if regex and wish != "*":
        try:
            return bool(re.search(str(wish), str(value), re.IGNORECASE))
        except re.error as error:
            raise DatasetError(
                f"In the filter file, '{wish}' is not a regular expression: {error}."
            ) from None
    if isinstance(value, int) and str(wish).isdigit():
        return int(value) == int(wish)
    return wish == "*" or str(value).lstrip(".") == str(wish).lstrip(".")
