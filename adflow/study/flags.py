"""What changed between a person's scans besides the brain: the scanner or the sequence."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from adflow.bids.raw import SCANNER_COLUMNS, scan_of, scanner_metadata
from adflow.cohort.labels import Labels
from adflow.cohort.values import parse_number
from adflow.errors import DatasetError

_SCANNER = {key: column for column, key in SCANNER_COLUMNS.items()} | {"DeviceSerialNumber": "scanner"}
"""The fields that are compared, each with its column in tables. A serial number is never published."""
_FIELD = SCANNER_COLUMNS["field_strength"]
_SAME_FIELD = 1.1
"""Converters give one magnet as 2.89 or as 3 tesla."""


def scanner_flags(bids_dir: Path, labels: Path | None, sources: Sequence[Path]) -> list[str]:
    """What the raw sidecars, the tables and the names say has changed. A missing value is no change."""
    records = [[scanner_metadata(bids_dir, source, fields=tuple(_SCANNER)) for source in sources]]
    with suppress(DatasetError):  # The command names the fault.
        table = Labels(labels or bids_dir, scans := [scan_of(source) for source in sources], bids_dir)
        records.append([{key: table.row(scan).get(name) for key, name in _SCANNER.items()} for scan in scans])
    # Tables and sidecars spell one scanner differently, so each is compared only with its own kind.
    differing = {key for own in records for key in _SCANNER if _differ(key, [one.get(key) for one in own])}
    kinds = {tuple(re.findall(r"_(acq-[^_]+|ce-[^_]+|UNIT1)", source.name)) for source in sources}
    changed = {
        "scanner changed": differing - {_FIELD},
        "field strength changed": _FIELD in differing,
        "sequence or contrast agent changed": len(kinds) > 1,
    }
    return [flag for flag, is_so in changed.items() if is_so]


def _differ(key: str, values: Sequence[object]) -> bool:
    texts = [text for value in values if (text := str(value or "").casefold().strip())]
    if key == _FIELD:  # as in 1.5, 3T or 1.5 Tesla MRI
        teslas = [tesla for text in texts if (tesla := parse_number(text.partition("t")[0].strip()))]
        return bool(teslas) and max(teslas) > _SAME_FIELD * min(teslas)
    if key == "Manufacturer":  # GE is also GE MEDICAL SYSTEMS.
        texts = [text.split()[0] for text in texts]
    return len({re.sub(r"[\s_]", "", text) for text in texts}) > 1
