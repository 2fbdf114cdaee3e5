"""The files of the change stage: a table of volumes, and maps of local change."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from adflow.anatomy.change.course import BRAIN, COLUMNS, VENTRICLES, Row, Times, with_times
from adflow.anatomy.change.measure import Change, measure_change
from adflow.anatomy.change.scans import ScanFiles
from adflow.anatomy.conform import stored_spacing
from adflow.bids import names
from adflow.bids.raw import scan_of
from adflow.bids.results import Result, read_stored_result
from adflow.bids.tsv import write_tsv
from adflow.captions import Caption
from adflow.cohort.columns import column_key
from adflow.errors import ScanError
from adflow.files import write_json
from adflow.imaging import template
from adflow.imaging.image import save_image

_LEAST_AGREEMENT = 0.8
"""Rescans correlated above 0.95, and the brains of two people 0.65."""
_MOST_MISFIT = 0.05
"""Of white matter's intensity. Sound rescans gave 0.02, and a region with a blank slice 0.06."""
_LOCAL_MISFIT = 2
"""Times the usual region's. Such a misfit is a fault in one place, and not another scanner or more noise."""
_SAME_VOXEL = 1.03
_MISMATCH = "the scans do not match, and may be of different people"
_MISFIT = "the scans disagree in this region"
_DAMAGED = "a slice of {} is blank, so there is no map, and regions in misplaced slices have no volume"


@Caption("Longitudinal registration", "several visits of a person, to their mean", "Jacobian determinants")
def register_scans(bids_dir: Path, out_dir: Path, sources: Sequence[Path], space: str, folder: Path) -> Path:
    """Measure change from the raw scans and their published derivatives. Returns a work file."""
    suffixes = (names.TISSUE_LABELS, names.REGIONS, names.transform("T1w", space))
    scans = [
        ScanFiles(bids_dir / source, *(scan_of(source).path(out_dir, suffix) for suffix in suffixes))
        for source in sources
    ]
    return measure_change(scans).save(folder / "change.npz")


def flag_scans(change: Path, bids_dir: Path, sources: Sequence[Path], scanners: Sequence[str]) -> list[str]:
    """What a reader must know of all the person's results, after the flags about their ``scanners``."""
    measured, spacings = Change.load(change), np.array([stored_spacing(bids_dir / s) for s in sources])
    found = {
        "voxel size changed": (spacings.max(0) > _SAME_VOXEL * spacings.min(0)).any(),
        _MISMATCH: measured.agreement < _LEAST_AGREEMENT,
    }
    damaged = (_DAMAGED.format(scan_of(sources[index]).name) for index in measured.damaged)
    return [*scanners, *(flag for flag, is_so in found.items() if is_so), *damaged]


@Caption("Regional change", "Jacobian integration, boundary shift", "volumes by visit, annual rates")
def change_table(
    change: Path,
    bids_dir: Path,
    out_dir: Path,
    sources: Sequence[Path],
    times: Times,
    flags: Sequence[str],
    folder: Path,
) -> list[Path]:
    measured = Change.load(change)
    results = [read_stored_result(out_dir, scan_of(source)) for source in sources]
    if not all(result.processed for result in results):
        raise ScanError("another job changed their results meanwhile; run the same command again")
    spacings = [stored_spacing(bids_dir / source) for source in sources]
    matched = measured.agreement >= _LEAST_AGREEMENT
    limit = max(_MOST_MISFIT, _LOCAL_MISFIT * np.nanmedian(measured.misfit))
    rows: list[Row] = []
    for region, (volumes, misfit) in _volumes(measured, results).items():
        cells = {
            "region": region,
            "scale": measured.scale,
            "flags": "; ".join([*flags, _MISFIT] if matched and misfit > _MOST_MISFIT else flags),
        }
        for result, volume, spacing in zip(results, volumes, spacings, strict=True):
            known = float(f"{volume:.6g}") if matched and volume > 0 and misfit <= limit else None
            voxel = "x".join(f"{size:.3g}" for size in spacing)
            rows.append(result.scan.columns | cells | {"volume_ml": known, "voxel_mm": voxel})
    return [write_tsv(folder / names.CHANGE, with_times(rows, times), COLUMNS)]


@Caption("Voxelwise change", "first to last visit", "maps of percent change")
def change_maps(
    change: Path, sources: Sequence[Path], times: Times, flags: Sequence[str], space: str, folder: Path
) -> list[Path]:
    """Percent change from the first session to the last, and for each year; each only if it is known."""
    measured, files = Change.load(change), []
    local = dict(zip(map(scan_of, sources), measured.local.data, strict=True))
    for kind, weights in (("total", times.total_weights()), ("annual", times.slope_weights())):
        if weights and measured.agreement >= _LEAST_AGREEMENT and not measured.damaged:
            logs = np.sum([np.float32(weight) * local[scan] for scan, weight in weights.items()], 0)
            image = measured.local.with_data(100 * np.expm1(logs) + 0)
            suffix = names.change_map(space, kind)
            about = {"Units": "%", "Scale": measured.scale, "Flags": list(flags)}
            files.append(save_image(image, folder / suffix, in_template=True))
            files.append(write_json(folder / names.sidecar(suffix), about))
    return files


def _volumes(change: Change, results: Sequence[Result]) -> dict[str, tuple[np.ndarray, float]]:
    """By measure, its volume in each scan in ml, and the misfit in it.

    The registration gives the ratios between the scans, and their own volumes the mean size.
    """

    def part(label: int, own: Sequence[float | None]) -> tuple[np.ndarray, float]:
        ratios = change.regions[:, label]
        mean = statistics.fmean(volume or 0 for volume in own)
        return mean * ratios / ratios.mean(), float(change.misfit[label])

    tissue = [(r.volume("Grey matter") or 0) + (r.volume("White matter") or 0) for r in results]
    parts = defaultdict(list, {BRAIN: [part(0, tissue)], VENTRICLES: []})
    for label, name in template.region_names().items():
        found = part(label, [result.regions.get(name) for result in results])
        both = name.removeprefix("Left ").removeprefix("Right ")
        for measure in {name, both, *([VENTRICLES] if "Ventricle" in name else [])}:
            parts[column_key(measure)].append(found)
    first = [BRAIN, VENTRICLES]
    return {name: _together(parts[name]) for name in [*first, *sorted(parts.keys() - first)]}


def _together(parts: Sequence[tuple[np.ndarray, float]]) -> tuple[np.ndarray, float]:
    """A part that is too small to be found adds nothing."""
    found = [(volumes, misfit) for volumes, misfit in parts if math.isfinite(misfit)]
    total = sum((volumes for volumes, _ in found), np.zeros(len(parts[0][0])))
    return total, max((misfit for volumes, misfit in found if volumes.sum() > 0.1 * total.sum()), default=0)
