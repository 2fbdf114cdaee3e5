"""The real scans behind the bundled norms: the ixi heads, and 1 mm heads with copies at 2 mm."""

import argparse
import subprocess
from pathlib import Path

from adflow.anatomy.conform import conform
from adflow.bids.names import Scan
from adflow.imaging.resample import coarsen, resample
from adflow.study.ratings import read_result
from tests.datasets import BIN, REAL_DATA, make_dataset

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


def parse_arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("out_dir", type=Path)
    parser.add_argument(
        "--as-they-are",
        action="store_true",
        help="use the datasets' results there, and process only the 2 mm copies",
    )
    return parser.parse_args()


def process(bids, derivatives):
    """Resumes. Status 3 means that a scan was refused, which the tables then show."""
    options = ["--engine", "fast", "--model", "none", "--norms", "none", "--upgrade"]
    status = subprocess.run([BIN / "adflow", bids, derivatives, "participant", *options], check=False)
    if status.returncode not in (0, 3):
        raise SystemExit(f"adflow could not process {bids}.")


def process_datasets(out, *names):
    for name in names:
        process(REAL_DATA / name, out / "fast" / name)


def process_reduced(out, way):
    bids = out / "fast" / f"{way}-input"
    for scan, dataset in FINE_HEADS.items():
        if not scan.path(bids, "T1w.nii.gz").exists():
            head, _ = conform(scan.path(REAL_DATA / dataset, "T1w.nii.gz"))
            make_dataset(bids, {scan.name: REDUCTIONS[way](head)})
    process(bids, out / "fast" / way)


def pairs(out, way):
    """Each head's results at 1 mm and at 2 mm, where neither failed."""
    both = [
        (read_result(out / "fast" / dataset, scan), read_result(out / "fast" / way, scan))
        for scan, dataset in FINE_HEADS.items()
    ]
    return [(fine, coarse) for fine, coarse in both if fine.usable and coarse.usable]
