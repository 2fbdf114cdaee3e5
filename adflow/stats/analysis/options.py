"""What the user asks of an analysis. Every run imports this, so it imports nothing heavy."""

from dataclasses import dataclass
from pathlib import Path

ALPHA = 0.05
CORRECTIONS = ("fdr", "fwe", "tfce")
LEAST_PERMUTATIONS = round(1 / ALPHA) - 1
"""With fewer, no p-value can be as low as ``ALPHA``."""


@dataclass(frozen=True)
class Analysis:
    """The fields mirror the options of the ``adflow`` command."""

    label_column: str | None = None
    covariates: tuple[str, ...] = ()
    formula: str | None = None
    tests: tuple[str, ...] = ()
    name: str | None = None
    select: tuple[str, ...] = ()
    regions: tuple[str, ...] = ()
    keep_flagged: bool = False
    correction: str = "fdr"
    smoothing_mm: float = 8.0
    cluster_extent: int = 10
    permutations: int = 2000
    seed: int = 0
    harmonize: str | None = None
    folder: Path | None = None

    @property
    def requested(self) -> bool:
        """``--keep-flagged`` alone changes only the group page's summary."""
        return self != Analysis(keep_flagged=self.keep_flagged)
