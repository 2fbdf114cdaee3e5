"""The settings of a run, and of its work on one scan or person."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from adflow.bids.names import Person, Scan
from adflow.bids.private import private_folder
from adflow.bids.provenance import Provenance
from adflow.bids.raw import Selection, scan_of
from adflow.bids.results import Result
from adflow.stats.analysis.options import Analysis


@dataclass(frozen=True)
class Settings:
    """Paths are absolute. The fields mirror the options of the ``adflow`` command."""

    bids_dir: Path
    out_dir: Path
    selection: Selection = field(default_factory=Selection)
    engine: str = "fast"
    spm_command: str | None = None
    release: str | None = None
    """Of the engine's program, once its check has found it."""
    models: tuple[Path, ...] = ()
    network_code: Path | None = None
    saliency: bool = True
    norms: Path | None = None
    skull_strip: str | None = None
    """None for the choice with which each scan was last processed, or else ``auto``."""
    masks_dir: Path | None = None
    atlases: tuple[Path, ...] = ()
    device: str = "auto"
    nprocs: int = 1
    omp_nthreads: int | None = None
    mem_gb: float | None = None
    work_dir: Path | None = None
    plugin_file: Path | None = None
    keep_work: bool = False
    overwrite: bool = False
    upgrade: bool = False
    verbose: bool = False
    dry_run: bool = False
    labels: Path | None = None
    analysis: Analysis = field(default_factory=Analysis)
    private_dir: Path | None = None
    """As it was named. :attr:`private` has the default."""
    reused: frozenset[str] = frozenset()
    """The options, such as ``labels``, that were left out and that the folder remembers."""
    missing: frozenset[str] = frozenset()
    """Those of them that have a file which cannot be found."""
    dropped: frozenset[str] = frozenset()
    """The options given as ``none``, so that their earlier results go. The group level takes the folder's."""

    @cached_property
    def private(self) -> Path:
        """The private folder, which may not exist."""
        return private_folder(self.out_dir, self.private_dir)


@dataclass(frozen=True)
class Job:
    """What is to be done for one scan."""

    source: Path
    """The raw file, relative to the dataset's root."""
    due: Mapping[str, Provenance] | None = None
    """The stages to run, by name, each with what its results will record. By default, all of them."""

    @property
    def unit(self) -> Scan:
        return scan_of(self.source)

    @property
    def sources(self) -> tuple[Path, ...]:
        return (self.source,)


@dataclass(frozen=True)
class PersonJob:
    """What is to be done with all of one person's scans together."""

    unit: Person
    sources: tuple[Path, ...]
    """The raw files of the scans that have results, and did not fail."""
    due: Mapping[str, Provenance] = field(default_factory=dict)
    results: tuple[Result, ...] = ()
    """Of those scans."""
