"""CPU-seconds of a rerun, the group level and an analysis in large studies, beside those of release 0.3.0.

Each release processes a few ``ixi`` heads itself. Everyone else's files are links to theirs, and the
diagnoses are random. These heads are too coarse for a thickness. Release 0.3.0 is taken from git.
"""

import compileall
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np

from adflow.bids.names import DESCRIPTION, Scan
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.files import write_text
from tests.benchmarks.tables import at_most, figure
from tests.datasets import BIN, REAL_DATA, REPOSITORY

EARLIER_COMMIT = "82ee59a"
SIZES = (200, 2000)
HEADS = 3
WORK = {
    "A rerun with nothing to do": ["participant"],
    "The group level": ["group"],
    "The group level with VBM and regions": ["group", "--formula", "diagnosis + age"],
}

_PRINT_FINGERPRINTS = """
import sys
from pathlib import Path
from adflow.bids.raw import Selection, find_by_participant
from adflow.run.person import Report
from adflow.workflows.settings import Settings

settings = Settings(*map(Path, sys.argv[1:]))
for found in find_by_participant(settings.bids_dir, Selection()):
    print(Report(settings, found).fingerprint())
"""


@dataclass(frozen=True)
class Release:
    source: Path
    """The folder that holds its package."""
    folder: Path
    """For its derivatives."""

    def python(self, *arguments):
        """What Python prints, with this release as adflow."""
        environment = os.environ | {"PYTHONPATH": str(self.source)}
        line = [sys.executable, "-P", *arguments]
        return subprocess.run(line, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout

    def cpu_seconds(self, bids, out, *options):
        before = sum(os.times()[2:4])
        self.python(BIN / "adflow", bids, out, *options, "--nprocs", "1")
        return sum(os.times()[2:4]) - before


def releases(work):
    (earlier := work / "source-0.3.0").mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", EARLIER_COMMIT, "adflow"], cwd=REPOSITORY)
    subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
    for source in (REPOSITORY, earlier):
        compileall.compile_dir(source / "adflow", quiet=1)  # as pip does
    return {"This release": Release(REPOSITORY, work / "now"), "0.3.0": Release(earlier, work / "earlier")}


def scans_of(count):
    return [Scan(f"sub-{number:05}") for number in range(count)]


def link(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    os.link(source, target)


def make_raw(work, sizes):
    """A dataset of the real heads, and one of each size. They share their files."""
    ixi, heads = REAL_DATA / "ixi", work / f"bids-{HEADS}"
    people = read_tsv(ixi / "participants.tsv")[:HEADS]
    files = [scan.path(heads, "T1w.nii.gz") for scan in scans_of(HEADS)]
    for person, file in zip(people, files, strict=True):
        file.parent.mkdir(parents=True)
        shutil.copyfile(Scan(person["participant_id"]).path(ixi, "T1w.nii.gz"), file)
    for count in (HEADS, *sizes):
        bids, random = work / f"bids-{count}", np.random.default_rng(0)
        table = [
            person | {"participant_id": scan.name, "diagnosis": random.choice(["CN", "AD"])}
            for scan, person in zip(scans_of(count), cycle(people))
        ]
        write_tsv(bids / "participants.tsv", table)
        shutil.copyfile(ixi / DESCRIPTION, bids / DESCRIPTION)
    for count in sizes:
        for scan, file in zip(scans_of(count), cycle(files)):
            link(file, scan.path(work / f"bids-{count}", "T1w.nii.gz"))


def multiply(release, processed, bids, out, count):
    """Make ``out`` what the release would have made of ``bids``, from its ``processed`` heads."""
    shutil.copytree(processed, out, ignore=shutil.ignore_patterns("sub-*"))
    files = {head: list(processed.rglob(f"{head.name}[_.]*")) for head in scans_of(HEADS)}
    pairs = list(zip(scans_of(count), cycle(files)))
    for scan, head in pairs:
        for file in files[head]:
            copy = out / str(file.relative_to(processed)).replace(head.name, scan.name)
            if file.suffix == ".json":  # It names its scan.
                write_text(copy, file.read_text().replace(head.name, scan.name))
            elif file.suffix != ".html":
                link(file, copy)
    fingerprints = release.python("-c", _PRINT_FINGERPRINTS, bids, out).split()
    for (scan, head), fingerprint in zip(pairs, fingerprints, strict=True):
        start = (processed / f"{head.name}.html").read_text().partition("<style")[0]
        start = re.sub(r'(?<=name="fingerprint" content=")\w+', fingerprint, start)
        write_text(out / f"{scan.name}.html", f"{start}</html>")  # Only a report's two ends are ever read.


def results_written(out):
    return {file: file.stat().st_mtime_ns for file in [*out.glob("sub-*/*/*"), *out.glob("sub-*.html")]}


def prepare(work, sizes):
    """The releases, each with derivatives of each size."""
    shutil.rmtree(work, ignore_errors=True)
    make_raw(work, sizes)
    both = releases(work)
    for release in both.values():
        processed = release.folder / str(HEADS)
        for _ in range(2):  # The second run records the digests of files that were too new for the first.
            release.cpu_seconds(work / f"bids-{HEADS}", processed, "participant")
        for count in sizes:
            multiply(release, processed, work / f"bids-{count}", release.folder / str(count), count)
    return both


def measure(release, work, count, options):
    bids, out = work / f"bids-{count}", release.folder / str(count)
    before = results_written(out)
    seconds = release.cpu_seconds(bids, out, *options)
    assert results_written(out) == before, "a scan or a report was made again"
    return seconds


def rows(work: Path, sizes=SIZES):
    work = work.resolve() / "large-studies"
    both, (small, large) = prepare(work, sizes), sizes
    for what, options in WORK.items():
        seconds = {
            name: [measure(release, work, n, options) for n in sizes] for name, release in both.items()
        }
        for name, (first, second) in seconds.items():
            limits = list(map(at_most, seconds["0.3.0"]))
            yield {
                "Work": what,
                "Release": name,
                f"CPU-seconds, {small:,} scans": figure(first, ".1f", target=limits[0]),
                f"{large:,} scans": figure(second, ".1f", target=limits[1]),
                "ms a further scan": f"{1000 * (second - first) / (large - small):.1f}",
            }
    shutil.rmtree(work)
