"""Time everything that users call, each beside its baseline in the same run, and print the tables.

    python -m tests.benchmarks.speed [--parts ...] [--device cpu|cuda] [--baseline SCRIPT]

The baseline is called as ``SCRIPT T1W OUT_DIR``. The machine should be otherwise idle.
"""

import argparse
import statistics
import sys
import tempfile
from functools import cached_property
from pathlib import Path

import numpy as np

from adflow.anatomy.conform import conform
from adflow.bids.names import Scan
from adflow.bids.tsv import write_tsv
from adflow.imaging.image import Image, save_image
from adflow.imaging.resample import regrid
from tests.benchmarks.usage import Usage, measure, print_table
from tests.datasets import BIN, REAL_DATA, make_dataset

HEADS = REAL_DATA / "heads"
AOMIC = Scan("sub-aomic").path(HEADS, "T1w.nii.gz")
PATIENT = Scan("sub-0339_run-1").path(REAL_DATA / "oasis1-heads", "T1w.nii.gz")
OLD = [
    file for file in sorted(REAL_DATA.glob("oasis1-heads/sub-*/anat/*_T1w.nii.gz")) if "0012" not in file.name
]
"""Four people of 79 to 89, each scanned twice."""


def typical(command, repeats=3, status=0):
    """The median time and the highest memory."""
    seconds, total, largest = zip(*(measure(command, status) for _ in range(repeats)), strict=True)
    return Usage(statistics.median(seconds), max(total), max(largest))


class Runs:
    """Each method named in ``PARTS`` yields ``(work, usage, comparison)``."""

    PARTS = ("young", "old", "fine", "cube", "ixi", "help")

    def __init__(self, folder, baseline, device):
        self.folder, self.baseline, self.device = folder, baseline, device

    def command(self, bids, name, *options):
        options = (*options, "--device", self.device, "--overwrite")
        return [BIN / "adflow", bids, self.folder / name, "participant", *options]

    def per_scan(self, bids, name):
        usage = measure(self.command(bids, name))
        return usage._replace(seconds=usage.seconds / len(list(bids.glob("sub-*/**/*_T1w.nii.gz"))))

    def people(self, name, files, age):
        """A person for each file. With an age and a sex, they get norms and an adjusted prediction."""
        scans = {f"sub-{index:02}": file.read_bytes() for index, file in enumerate(files)}
        bids = make_dataset(self.folder / f"{name}-input", scans)
        write_tsv(
            bids / "participants.tsv", [{"participant_id": name, "age": age, "sex": "F"} for name in scans]
        )
        return bids

    @cached_property
    def one(self):
        return typical(self.command(self.people("one", [AOMIC], 23), "one"))

    @cached_property
    def twenty(self):
        return self.per_scan(self.people("twenty", [AOMIC] * 20, 23), "twenty")

    def young(self):
        yield from self.against_ants("the young head", AOMIC, self.one, self.twenty)

    def old(self):
        alone = typical(self.command(self.people("patient", [PATIENT], 79), "patient"))
        among = self.per_scan(self.people("old", (OLD * 3)[:20], 79), "old")
        yield from self.against_ants("an old head", PATIENT, alone, among)

    def against_ants(self, head, file, alone, among_twenty):
        ants = (
            measure([sys.executable, self.baseline, file, self.folder / "ants"])
            if self.device == "cpu"
            else None
        )
        if ants:
            yield f"stock ANTsPy, {head}", ants, ""
        for work, usage in ((f"{head} alone", alone), (f"{head} among twenty, per scan", among_twenty)):
            yield work, usage, f"{ants.seconds / usage.seconds:.1f} times faster" if ants else ""

    def cube(self):
        head, _ = conform(AOMIC)
        cube = Image(np.pad(head.data, 128).astype(np.int16), head.affine)
        bids = make_dataset(self.folder / "cube-input", {"sub-cube": cube})
        yield "the young head in a cube of 512 mm at 1 mm", measure(self.command(bids, "cube")), ""

    def fine(self):
        bids, (head, _) = make_dataset(self.folder / "half-input", {}), conform(AOMIC)
        save_image(
            regrid(head, head.grid.with_spacing(0.5)), Scan("sub-half").path(bids, "T1w.nii.gz"), np.int16
        )
        for work, command in (
            ("a 0.7 mm head", self.command(HEADS, "forrest", "--participant-label", "forrest")),
            ("the 1 mm head upsampled to 0.5 mm (512³ voxels)", self.command(bids, "half")),
        ):
            usage = typical(command)
            yield work, usage, f"{usage.seconds / self.one.seconds:.2f} of the 1 mm time"

    def ixi(self):
        usage = self.per_scan(REAL_DATA / "ixi", "ixi")
        yield (
            "the IXI heads, per scan",
            usage,
            f"{usage.seconds / self.twenty.seconds:.2f} of the 1 mm cohort's",
        )

    def help(self):
        for program in ("adflow", "adflow-model"):
            asked = (("--help", 0), ("--version", 0), ("--no-such-option", 2))
            slowest = max(typical([BIN / program, option], 5, status) for option, status in asked)
            yield f"`{program}`: the slowest of `--help`, `--version` and a usage error", slowest, ""


def command_rows(runs, parts):
    for part in parts:
        for work, (seconds, total, largest), comparison in getattr(runs, part)():
            yield {
                "Work": work,
                "Seconds": f"{seconds:.3g}",
                "Comparison": comparison,
                "Peak GB, all processes": f"{total:.2f}",
                "Peak GB, one process": f"{largest:.2f}",
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = Runs.PARTS
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--baseline", type=Path, default=REAL_DATA.parent / "peers/antspy_baseline.py")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        runs = Runs(Path(folder), arguments.baseline, arguments.device)
        print_table(command_rows(runs, arguments.parts))


if __name__ == "__main__":
    main()
