"""The datasets that the parts share. Each is processed once into the work folder, by the command itself."""

import subprocess
from functools import cache

import numpy as np

from adflow.anatomy.conform import conform
from adflow.bids import names
from adflow.bids.raw import Selection, find_t1w, scan_of
from adflow.bids.tsv import read_tsv
from tests.datasets import BIN, REAL_DATA, Result, make_dataset

RAW = "T1w.nii.gz"
IMAGES_ONLY = ("--model", "none", "--norms", "none")
SOME_REFUSED = 3
"""The command's exit status when a scan could not be processed."""
HIPPOCAMPI = RIGHT_HIPPOCAMPUS, LEFT_HIPPOCAMPUS = 48, 99


@cache
def run(bids, out, *options):
    """Every scan's result by its name, also if it was refused. The command resumes."""
    command = [BIN / "adflow", bids, out, "participant", *IMAGES_ONLY, "--upgrade", *options]
    status = subprocess.run(command, check=False).returncode
    assert status in (0, SOME_REFUSED), command
    scans = map(scan_of, find_t1w(bids, Selection()).files)
    return {scan.name: Result(bids, out, scan) for scan in scans}


def real(work, *datasets):
    """The results of these datasets of ADFLOW_TEST_DATA."""
    return [result for name in datasets for result in run(REAL_DATA / name, work / name).values()]


def one(work, dataset, name):
    return run(REAL_DATA / dataset, work / dataset)[name]


def written(work, name, images):
    """A dataset of ``(scan name, image)`` pairs. Give a generator, which is not run if the dataset exists."""
    bids = work / f"{name}-input"
    if not bids.exists():
        for scan, image in images:
            make_dataset(bids.with_suffix(".partial"), {scan: image})
        bids.with_suffix(".partial").rename(bids)
    return bids


def made(work, name, images, *options):
    """The results of a dataset that :func:`written` makes."""
    return run(written(work, name, images), work / name, *options)


def raw_files(results):
    return ((result.scan.name, result.scan.path(result.bids, RAW).read_bytes()) for result in results)


def raw_head(result):
    return conform(result.scan.path(result.bids, RAW))[0]


def with_faults(work, group, clean, plants):
    """By name, the results of a real head after each of ``plants``, which take the head and its brain."""

    def images():
        head = raw_head(clean)
        brain = head.with_data(head.data.clip(min=1) * clean.image(names.BRAIN_MASK).data)
        return ((f"sub-{name}", plant(head, brain)) for name, plant in plants.items())

    results = made(work, f"{group}-{clean.scan.name}", images())
    return {name: results[f"sub-{name}"] for name in plants}


def verdict(result):
    return result.qc["verdict"] if result.path(names.QC).exists() else "refused"


def column(results, name):
    return np.array([float(result.qc[name].replace("n/a", "nan")) for result in results])


def of_people(results, name, table="participants.tsv"):
    """A number for each scan, from a table of its dataset. It is NaN if the table has none."""
    tables = {bids: read_tsv(bids / table) for bids in {result.bids for result in results}}
    cells = {row["participant_id"]: row.get(name, "n/a") for rows in tables.values() for row in rows}
    return np.array([float(cells.get(r.scan.participant_id, "n/a").replace("n/a", "nan")) for r in results])


def by_region(result, column="volume_ml"):
    rows = read_tsv(result.path(names.REGION_VOLUMES))
    return {row["name"]: float(row[column].replace("n/a", "nan")) for row in rows}


def percent_apart(first, second):
    return 200 * np.abs(np.subtract(first, second)) / np.add(first, second)


def percent_change(before, after):
    return 100 * (np.divide(after, before) - 1)
