"""What differs between a person's scans besides the brain, and scans that were filed twice."""

import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from adflow.bids.inputs import raw_source
from adflow.bids.names import Scan, counted
from adflow.bids.raw import read_sidecars
from adflow.bids.results import TISSUE_VOLUMES, Result
from adflow.cohort.labels import Labels
from adflow.cohort.tables import Row
from adflow.cohort.values import parse_tesla
from adflow.errors import DatasetError, ScanError
from adflow.study.labels import open_labels


class Flag(StrEnum):
    """A kind of doubt about a person's change. Its value is written in the column ``flags``."""

    SCANNER = "scanner changed"
    FIELD_STRENGTH = "field strength changed"
    SEQUENCE = "sequence or contrast agent changed"
    DISTORTION_CORRECTION = "distortion correction changed"
    COIL = "coil changed"
    SOFTWARE = "software changed"
    RECONSTRUCTION = "reconstruction changed"
    COPY = "one image is filed under two visits"


EXCLUDING = (Flag.SCANNER, Flag.FIELD_STRENGTH, Flag.SEQUENCE, Flag.DISTORTION_CORRECTION)
"""These change volumes as much as a year of disease does, so they keep a rate out of tests and summaries."""
SEPARATOR = "; "

_SAME_NUMBER = 1.1
"""Converters give one magnet as 2.89 or as 3 tesla."""
_CORRECTIONS = ("DIS3D", "DIS2D", "ND")
"""Siemens' words for the distortion correction."""
_FILTERS = frozenset({"NORM", "FIL", "FILTERED", "DERIVED"})


@dataclass(frozen=True)
class _Protocol:
    """What is known of how one scan was made. Each method gives None for what is unknown."""

    file_name: str
    sidecar: Mapping[str, Any]
    cells: Row

    def field(self, name: str) -> str | None:
        return "".join(_words(self.sidecar.get(name))) or None

    def cell(self, column: str) -> str | None:
        return "".join(_words(self.cells.get(column))) or None

    def number(self, name: str) -> float | None:
        value = self.sidecar.get(name)
        return float(value) if isinstance(value, int | float) and value > 0 else None

    def entities(self, pattern: str) -> tuple[str, ...]:
        return tuple(re.findall(rf"_({pattern})(?=[_.])", self.file_name))

    def maker(self) -> str | None:
        """GE is also GE MEDICAL SYSTEMS."""
        return next(iter(_words(self.cells.get("manufacturer") or self.sidecar.get("Manufacturer"))), None)

    def tesla(self) -> float | None:
        return parse_tesla(self.cells.get("field_strength") or str(self.sidecar.get("MagneticFieldStrength")))

    def image_type(self) -> frozenset[str] | None:
        """Siemens' software XA writes ``NONE`` in ``ImageType``, and the rest in ``ImageTypeText``."""
        words, more = (_words(self.sidecar.get(name)) for name in ("ImageType", "ImageTypeText"))
        return frozenset(words + more) if more or (words and "NONE" not in words) else None

    def correction(self) -> str | None:
        words = self.image_type()
        return next((word for word in _CORRECTIONS if word in words), "ND") if words else None

    def is_corrected(self) -> bool | None:
        if isinstance(stated := self.sidecar.get("NonlinearGradientCorrection"), bool):
            return stated
        return self.correction() != "ND" if (self.image_type() or set()) & set(_CORRECTIONS) else None

    def filters(self) -> frozenset[str] | None:
        words = self.image_type()
        return words & _FILTERS if words else None


# Tables and sidecars spell one scanner or coil differently, so each is compared only with its own kind.
_COMPARED: dict[Flag, Callable[[_Protocol], Sequence[Hashable]]] = {
    Flag.SCANNER: lambda scan: (
        scan.maker(),
        *map(scan.field, ("ManufacturersModelName", "DeviceSerialNumber")),
        *map(scan.cell, ("scanner_model", "scanner")),
    ),
    Flag.FIELD_STRENGTH: lambda scan: (scan.tesla(),),
    Flag.SEQUENCE: lambda scan: (
        scan.entities("acq-[^_]+|ce-[^_]+|UNIT1"),
        scan.field("ScanningSequence"),
        *map(scan.number, ("RepetitionTime", "InversionTime", "FlipAngle")),
    ),
    Flag.DISTORTION_CORRECTION: lambda scan: (scan.correction(), scan.is_corrected()),
    Flag.COIL: lambda scan: (scan.field("ReceiveCoilName"), scan.cell("coil")),
    Flag.SOFTWARE: lambda scan: (scan.field("SoftwareVersions"), scan.cell("software")),
    Flag.RECONSTRUCTION: lambda scan: (scan.entities("rec-[^_]+"), scan.filters()),
}


def flags_in(cell: str | None) -> list[Flag]:
    """The kinds in a cell of the column ``flags``, which may also hold remarks on the registration."""
    parts = (cell or "").split(SEPARATOR)
    return [flag for flag in Flag if flag in parts]


def excluding(cell: str | None) -> list[Flag]:
    """Those kinds in a cell that keep its rate out of tests and summaries."""
    return [flag for flag in flags_in(cell) if flag in EXCLUDING]


def read_flags(bids_dir: Path, labels: Path | None, results: Sequence[Result]) -> list[Flag]:
    """The flags of one person's scans."""
    table = None
    with suppress(DatasetError):  # The command names the fault.
        table = open_labels(bids_dir, labels, [result.scan for result in results])
    return flags_of(bids_dir, table, results)


def flags_of(bids_dir: Path, table: Labels | None, results: Sequence[Result]) -> list[Flag]:
    """What the raw sidecars, the tables and the names say has changed. A missing value is no change."""
    protocols = {result.scan: _read_protocol(bids_dir, table, result.scan) for result in results}
    found = []
    for flag, read in _COMPARED.items():
        by_property = zip(*map(read, protocols.values()), strict=True)
        if any(_differs(dict(zip(protocols, values, strict=True))) for values in by_property):
            found.append(flag)
    if any(len({scan.session_id for scan in scans}) > 1 for scans in find_copies(results)):
        found.append(Flag.COPY)
    return found


def find_copies(results: Iterable[Result]) -> list[list[Scan]]:
    """Sets of scans that hold one image.

    They are known by volumes that agree to the last digit, which holds however a copy was compressed.
    """
    alike = defaultdict(list)
    for result in results:
        if result.usable and result.regions:
            alike[*result.regions.values(), *map(result.measures.get, TISSUE_VOLUMES.values())].append(
                result.scan
            )
    return [scans for scans in alike.values() if len(scans) > 1]


def copy_notices(results: Iterable[Result]) -> list[str]:
    copies = [" = ".join(scan.name for scan in scans) for scans in find_copies(results)]
    if not copies:
        return []
    return [
        f"Images that are filed twice or more: {counted(copies, 50)}. Remove each copy, or rate it fail. "
        "A person with a copy under two visits gets no rate."
    ]


def _read_protocol(bids_dir: Path, table: Labels | None, scan: Scan) -> _Protocol:
    source, sidecar = raw_source(bids_dir, scan), {}
    with suppress(ScanError):  # The participant level names the fault.
        sidecar = read_sidecars(bids_dir, source) if source else {}
    return _Protocol(source.name if source else f"{scan.name}_", sidecar, table.row(scan) if table else {})


def _differs(values: Mapping[Scan, Any]) -> bool:
    """Whether sessions differ. Two that each have both of two reconstructions do not."""
    by_session = defaultdict(set)
    for scan, value in values.items():
        if value is not None:
            by_session[scan.session_id].add(value)
    if any(isinstance(value, float) for value in values.values()):
        means = [statistics.fmean(numbers) for numbers in by_session.values()]
        return max(means) > _SAME_NUMBER * min(means)
    return len(set(map(frozenset, by_session.values()))) > 1


def _words(value: object) -> list[str]:
    """Of a text, a number or a list: ``GR_IR`` is ``["GR", "IR"]``, and ``Prisma_fit`` is ``Prisma Fit``."""
    return re.findall(r"[^\W_]+", str(value or "").upper())
