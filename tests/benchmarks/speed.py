"""Whole commands against stock ANTsPy on the same scan, in the same run. The machine should be idle."""

import statistics
import sys

import numpy as np

from adflow.anatomy.conform import conform
from adflow.bids.names import Scan
from adflow.bids.tsv import write_tsv
from adflow.imaging.image import Image, save_image
from adflow.imaging.resample import regrid
from tests.benchmarks.tables import at_least, at_most, figure
from tests.benchmarks.usage import Usage, measure
from tests.datasets import BIN, DEMO_T1W, REAL_DATA, make_dataset

BASELINE = REAL_DATA.parent / "peers/antspy_baseline.py"
"""It is called as ``SCRIPT T1W OUT_DIR``."""
YOUNG, OLD = (22, 45), (20, 40)
"""The targets, in times faster: for a scan alone, and among twenty."""
WORKER_GB = at_most(1.5)


def head(dataset, name):
    return Scan(name).path(REAL_DATA / dataset, "T1w.nii.gz")


AOMIC = head("heads", "sub-aomic")
OLD_HEADS = [
    head("oasis1-heads", f"sub-{person}_run-{run}")
    for person in ("0339", "0019", "0179", "0352")
    for run in (1, 2)
]
COHORTS = {
    "AOMIC's, 1 mm": ([AOMIC], 23, YOUNG),
    "MNE's, 1 mm": ([head("heads", "sub-ecog")], 30, YOUNG),
    "the demo, 1 mm": ([DEMO_T1W], 30, YOUNG),
    "a patient of 79; twenty scans of four old people": (OLD_HEADS, 79, OLD),
    "studyforrest's, 0.7 mm": ([head("heads", "sub-forrest")], 30, YOUNG),
}
"""The scans, an age and the targets. The first scan is timed alone, and by the baseline."""


def typical(command, repeats=3, status=0):
    """The median time and the highest memory."""
    seconds, total, largest = zip(*(measure(command, status) for _ in range(repeats)), strict=True)
    return Usage(statistics.median(seconds), max(total), max(largest))


def command(bids):
    return [BIN / "adflow", bids, bids.with_name(f"{bids.name}-out"), "participant", "--overwrite"]


def people(folder, files, age):
    """A person for each file. With an age and a sex, they get norms and an adjusted prediction."""
    scans = {f"sub-{index:02}": file.read_bytes() for index, file in enumerate(files)}
    rows = [{"participant_id": name, "age": age, "sex": "F"} for name in scans]
    return write_tsv(make_dataset(folder, scans) / "participants.tsv", rows).parent


def speed_rows(work):
    for number, (name, (files, age, targets)) in enumerate(COHORTS.items()):
        folder = work / "speed" / str(number)
        alone = typical(command(people(folder / "one", files[:1], age)))
        twenty = measure(command(people(folder / "twenty", (files * 20)[:20], age)))
        ants = measure([sys.executable, BASELINE, files[0], folder / "ants"])
        seconds = alone.seconds, twenty.seconds / 20
        alone_ratio, cohort_ratio = (
            figure(ants.seconds / ours, ".1f", target=at_least(target))
            for ours, target in zip(seconds, targets, strict=True)
        )
        yield {
            "Head": name,
            "Baseline, s": figure(ants.seconds, ".0f"),
            "Alone, s": figure(seconds[0], ".1f"),
            "Times faster": alone_ratio,
            "Among twenty, s a scan": figure(seconds[1], ".2f"),
            "Times faster there": cohort_ratio,
            "Targets": "{} and {}".format(*targets),
            "Peak GB of a worker": figure(max(alone.largest_gb, twenty.largest_gb), ".2f", target=WORKER_GB),
        }


def other_rows(work):
    """Very large images, and the commands that only answer."""
    image, _ = conform(AOMIC)
    cube = Image(np.pad(image.data, 128).astype(np.int16), image.affine)
    fine = make_dataset(work / "speed/fine", {})
    save_image(
        regrid(image, image.grid.with_spacing(0.5)), Scan("sub-fine").path(fine, "T1w.nii.gz"), np.int16
    )
    usages = {
        "AOMIC's head in a cube of 512 mm": measure(
            command(make_dataset(work / "speed/cube", {"sub-cube": cube}))
        ),
        "The same head at 0.5 mm (512³ voxels)": measure(command(fine)),
    }
    for program in ("adflow", "adflow-model"):
        asked = (("--help", 0), ("--version", 0), ("--no-such-option", 2))
        slowest = max(typical([BIN / program, option], 3, status) for option, status in asked)
        usages[f"`{program}`: the slowest of `--help`, `--version` and a usage error"] = slowest
    for name, usage in usages.items():
        yield {
            "Work": name,
            "Seconds": figure(usage.seconds, ".2f"),
            "Peak GB": figure(usage.largest_gb, ".2f"),
        }


PARTS = {"speed": speed_rows, "speed-extremes": other_rows}
