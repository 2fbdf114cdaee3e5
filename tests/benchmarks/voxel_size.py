"""The real scans behind the bundled norms: the ixi heads, and 1 mm heads with copies at 2 mm."""

from adflow.anatomy.conform import conform
from adflow.bids.names import Scan
from adflow.imaging.resample import coarsen, resample
from adflow.study.ratings import read_result
from tests.benchmarks.runs import RAW, made, real
from tests.datasets import REAL_DATA

FINE_HEADS = {
    **dict.fromkeys(map(Scan, ("sub-aomic", "sub-ecog", "sub-forrest")), "heads"),
    **{Scan(f"sub-{label}_run-1"): "oasis1-heads" for label in ("0012", "0019", "0179", "0339", "0352")},
}
"""Every person with a whole head at about 1 mm, and their dataset. Nothing shipped may come from malc."""

REDUCTIONS = {
    # In ixi, the difference between neighbouring slices repeats as 2, 2 and 1 slices of 1.2 mm.
    # So its voxels were picked from the finer scan, and not averaged.
    "picked": lambda head: resample(head, head.grid.with_spacing(2), mode="nearest"),
    "averaged": lambda head: coarsen(head, 2),
}


def pairs(work, way="picked"):
    """Each head's results at 1 mm and at 2 mm, where neither failed."""
    real(work, *dict.fromkeys(FINE_HEADS.values()))
    files = {scan: scan.path(REAL_DATA / dataset, RAW) for scan, dataset in FINE_HEADS.items()}
    made(work, way, ((scan.name, REDUCTIONS[way](conform(file)[0])) for scan, file in files.items()))
    both = [
        (read_result(work / dataset, scan), read_result(work / way, scan))
        for scan, dataset in FINE_HEADS.items()
    ]
    return [(fine, coarse) for fine, coarse in both if fine.usable and coarse.usable]
