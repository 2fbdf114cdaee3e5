"""The numbers in a scan's QC row."""

import math
from pkgutil import resolve_name

from adflow.anatomy.quality import checks
from adflow.anatomy.quality.evidence import Evidence
from adflow.anatomy.quality.record import Check, Detailed
from adflow.anatomy.quality.volumes import measure_volumes
from adflow.imaging.image import Image
from adflow.imaging.threads import together
from adflow.imaging.transforms import Warp

Measures = dict[str, float | None]


def measure_scan(
    head: Image, stripped: bool, corrected: Image, tissues: Image, warp: Warp, published: Image | None = None
) -> Measures:
    """Every check's measure, then the volumes. What makes no sense is None.

    The checks judge the engine's own ``tissues``: dark lesions that count as WM would pass for a wrong
    contrast. The volumes are those of the ``published`` tissues, if these differ.
    """
    scan = Evidence(head, stripped, corrected, tissues, warp)
    measures, volumes = together(
        lambda: _measure_checks(scan), lambda: measure_volumes(scan, published or tissues)
    )
    return measures | {name: None if ml is None or ml < 0 else ml for name, ml in volumes.items()}


def _measure_checks(scan: Evidence) -> Measures:
    measures: Measures = {}
    for check in checks.CHECKS:
        measures[check.measure] = _take(check, scan) if checks.applies(check, measures) else None
    return measures


def _take(check: Check, scan: Evidence) -> float | None:
    value = resolve_name(check.measured_by)(scan)
    if value is None or not math.isfinite(value):
        return None
    return value if isinstance(value, Detailed) else float(value)
