"""Running the command on a dataset, and finding its reference values, for the accuracy benchmark's parts."""

import subprocess

import numpy as np

from adflow.anatomy.conform import conform
from adflow.bids import names
from adflow.bids.raw import Selection, find_t1w, scan_of
from adflow.bids.tsv import read_tsv
from tests.datasets import BIN, REAL_DATA, Result, make_dataset


def run(bids, out, engine):
    """The results of the scans that could be processed, and the number of scans."""
    subprocess.run(
        [BIN / "adflow", bids, out, "participant", "--engine", engine, "--model", "none"], check=False
    )
    results = [Result(bids, out, scan_of(file)) for file in find_t1w(bids, Selection()).files]
    return [result for result in results if result.path(names.QC).exists()], len(results)


def run_made(make_images, out, name, engine):
    """Results by scan name, for a dataset that is made only once."""
    bids = out / f"{name}-input"
    if not bids.exists():
        make_dataset(bids.with_suffix(".partial"), make_images()).rename(bids)
    return {result.scan.name: result for result in run(bids, out / name, engine)[0]}


def raw_head(result):
    return conform(result.scan.path(result.bids, "T1w.nii.gz"))[0]


def by_region(result, column="volume_ml"):
    rows = read_tsv(result.path(names.REGION_VOLUMES))
    return {row["name"]: float(row[column].replace("n/a", "nan")) for row in rows}


def percent_apart(first, second):
    return 200 * np.abs(np.subtract(first, second)) / np.add(first, second)


def participants(dataset):
    return {row["participant_id"]: row for row in read_tsv(REAL_DATA / dataset / "participants.tsv")}


def manual(result, kind):
    return result.scan.path(result.bids / "derivatives/manual", f"desc-{kind}_dseg.nii.gz")
