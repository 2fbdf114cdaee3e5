"""What a dataset's ``dataset_description.json`` says of where it came from."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from adflow.bids.names import DESCRIPTION
from adflow.bids.stored import older
from adflow.errors import DatasetError
from adflow.files import read_json

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Description:
    name: str | None
    source: str | None
    """The name of the raw dataset that derivatives were made from."""
    raw_link: str | None
    """Where that dataset is, relative to this one."""
    engine: str | None
    """None unless adflow made the dataset."""
    format_version: int | None
    revision: int | None
    """The method revision of all images in the folder, if they are known to have one."""
    doi: str | None


class Origin(NamedTuple):
    """What is behind an output folder."""

    engine: str
    dataset: str
    """The name of the raw dataset."""


def read_description(root: Path) -> Description | None:
    """None if the file is missing or is not a dataset's description."""
    try:
        content = read_json(root / DESCRIPTION)
        maker = next((entry for entry in _entries(content, "GeneratedBy") if entry.get("Engine")), {})
        source = maker.get("SourceName") or older.source_name(_entries(content, "SourceDatasets"))
        doi = re.search(r"10\.\d{4,}/\S+", str(content.get("DatasetDOI")))
        return Description(
            _text(content.get("Name")),
            _text(source),
            _text(next((links.get("raw") for links in _entries(content, "DatasetLinks")), None)),
            engine=maker.get("Engine"),
            format_version=maker.get("FormatVersion"),
            revision=maker.get("MethodRevision"),
            doi=doi[0] if doi else None,
        )
    except (OSError, ValueError, AttributeError, TypeError):
        return None


def dataset_name(bids_dir: Path) -> str:
    description = read_description(bids_dir)
    if description is None or description.name is None:
        raise DatasetError(
            f'BIDS_DIR needs a {DESCRIPTION} such as {{"Name": "My study", "BIDSVersion": "1.10.0"}}.'
        )
    return description.name


def source_dataset(bids_dir: Path) -> dict[str, str]:
    """The raw dataset's entry in ``SourceDatasets``. Its URL leads through ``DatasetLinks``."""
    description = read_description(bids_dir)
    doi = description and description.doi
    return {"URL": "bids:raw:"} | ({"DOI": f"doi:{doi}"} if doi else {})


def output_origin(out_dir: Path) -> Origin:
    description = read_description(out_dir)
    if description is None or description.engine is None:
        raise DatasetError(f"'{out_dir}' is not a folder that adflow made.")
    if description.format_version != FORMAT_VERSION:
        raise DatasetError(
            f"'{out_dir}' has format version {description.format_version}; "
            f"this adflow reads {FORMAT_VERSION}."
        )
    return Origin(description.engine, description.source or "")


def _entries(content: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """The objects under a key. Raw datasets often hold plain text there, which says nothing to adflow."""
    value = content.get(key)
    return [entry for entry in (value if isinstance(value, list) else [value]) if isinstance(entry, dict)]


def _text(value: object) -> str | None:
    return None if value is None else str(value)
