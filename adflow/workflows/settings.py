"""The settings of a run, and of its work on one scan."""

from dataclasses import dataclass, field
from pathlib import Path

from adflow.bids.raw import Selection


@dataclass(frozen=True)
class Settings:
    """Paths are absolute. The fields mirror the options of the ``adflow`` command."""

    bids_dir: Path
    out_dir: Path
    selection: Selection = field(default_factory=Selection)
    engine: str = "fast"
    spm_command: str | None = None
    models: tuple[Path, ...] = ()
    saliency: bool = True
    skull_strip: str = "auto"
    device: str = "auto"
    nprocs: int = 1
    omp_nthreads: int | None = None
    mem_gb: float | None = None
    work_dir: Path | None = None
    plugin_file: Path | None = None
    overwrite: bool = False
    dry_run: bool = False
    labels: Path | None = None
    label_column: str | None = None
    covariates: tuple[str, ...] = ()


@dataclass(frozen=True)
class Job:
    """What is to be done for one scan."""

    source: Path
    """The raw file, relative to the dataset's root."""
    process: bool = True
    """False if the images are finished, and only the predictions are due."""
    image_fingerprint: str = ""
    prediction_fingerprint: str = ""
