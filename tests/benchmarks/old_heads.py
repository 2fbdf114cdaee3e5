"""The accuracy benchmark's parts for old and sick heads: intracranial volume, lesions and turned heads."""

import numpy as np

from adflow.anatomy.conform import conform
from adflow.bids import names
from adflow.bids.results import ICV, LESION_VOLUME
from adflow.bids.tsv import read_tsv
from adflow.imaging.image import load_image
from adflow.imaging.resample import resample
from tests import faults, planted
from tests.benchmarks.runs import participants, run
from tests.datasets import REAL_DATA, make_dataset
from tests.scoring import dice, on_grid_of

QUARTER_TURNS = ((90, 0, 0), (0, 90, 0), (0, 0, 90), (-90, 0, 0), (0, -90, 0), (0, 0, -90))
COARSE_HEADS = ("sub-IXI056", "sub-IXI165", "sub-IXI511", "sub-IXI609")
"""No constant was chosen by resampling these, or by planting atrophy in them."""


def column(results, name):
    return np.array([float(result.qc[name]) for result in results])


def of_people(results, table, name):
    return np.array([float(table[result.scan.participant_id][name]) for result in results])


def score_old_heads(out, engine):
    results, total = run(REAL_DATA / "oasis1-heads", out / "oasis1-heads", engine)
    yield "oasis1-heads that pass", f"{sum(r.qc['verdict'] == 'pass' for r in results)} of {total}"
    icv = column(results, ICV)
    errors = icv / of_people(results, participants("oasis1-heads"), "etiv") - 1
    yield "intracranial volume against etiv, worst", f"{np.abs(errors).max():.1%}"
    rescans = icv.reshape(-1, 2)
    yield "the same between rescans, mean", f"{np.mean(np.ptp(rescans, axis=1) / rescans.mean(1)):.2%}"

    results, _ = run(REAL_DATA / "ixi", out / "ixi", engine)
    (table,) = (REAL_DATA / "ixi/derivatives/dlmuse").glob("*.tsv")
    icv = column(results, ICV)
    theirs = of_people(results, {row["participant_id"]: row for row in read_tsv(table)}, "icv_ml")
    ratios = icv / theirs
    yield "ixi: intracranial volume against DLMUSE, r", f"{np.corrcoef(icv, theirs)[0, 1]:.3f}"
    yield "the same, worst from the median ratio", f"{np.abs(ratios / np.median(ratios) - 1).max():.1%}"


def score_lesions(out, engine):
    for result in run(REAL_DATA / "lesions", out / "lesions", engine)[0]:
        file = result.scan.person.path(result.bids / "derivatives/manual", names.LESIONS)
        traced = on_grid_of(file.parent / "anat" / file.name, result.path(names.LESIONS)) > 0.5
        white = result.image(names.tissue_map("WM")).data[traced] > 0.5
        yield f"{result.scan.name}: traced lesions counted as WM", f"{white.mean():.1%}"
        yield (
            f"{result.scan.name}: lesions, Dice",
            f"{dice(result.image(names.LESIONS).data > 0, traced):.2f}",
        )
    for dataset in ("ixi", "malc"):
        results, _ = run(REAL_DATA / dataset, out / dataset, engine)
        young = column(results, LESION_VOLUME)[of_people(results, participants(dataset), "age") < 40]
        yield (
            f"{dataset}: lesions under 40 years, median (most)",
            f"{np.median(young):.1f} ml ({young.max():.1f}) in {len(young)} scans",
        )


def score_turned(out, engine):
    """Each old head, turned by 90° about one axis or another."""
    upright, _ = run(REAL_DATA / "oasis1-heads", out / "oasis1-heads", engine)
    images = {
        result.scan.name: faults.relabelled(
            conform(result.scan.path(result.bids, "T1w.nii.gz"))[0], QUARTER_TURNS[index % len(QUARTER_TURNS)]
        )
        for index, result in enumerate(upright)
    }
    turned, total = run(make_dataset(out / "turned-input", images), out / "turned", engine)
    yield (
        "oasis1-heads turned by 90° that pass",
        f"{sum(r.qc['verdict'] == 'pass' for r in turned)} of {total}",
    )
    for name in ("gm_ml", "wm_ml", "csf_ml", ICV):
        changes = column(turned, name) / column(upright, name) - 1
        yield f"the same: change in {name}, worst", f"{np.abs(changes).max():.1%}"


def score_coarse(out, engine):
    """2 mm heads, resampled at a slant, and with the brain shrunk by 10% inside the skull."""
    images = {}
    for name in COARSE_HEADS:
        head, _ = conform(REAL_DATA / f"ixi/{name}/anat/{name}_T1w.nii.gz")
        labels = load_image(REAL_DATA / f"ixi/derivatives/dlmuse/{name}/anat/{name}_dseg.nii.gz")
        images[f"{name}_acq-plain"] = head
        images[f"{name}_acq-resampled"] = faults.turned(head, (35, -30, 40))
        images[f"{name}_acq-shrunk"] = planted.atrophy_in_skull(
            head, resample(labels, head.grid, mode="nearest"), 0.9
        )
    results, _ = run(make_dataset(out / "coarse-input", images), out / "coarse", engine)
    plain, resampled, shrunk = (results[first::3] for first in range(3))
    for label, changed, name in (
        *(("resampled", resampled, name) for name in ("gm_ml", "wm_ml", "csf_ml")),
        ("brain shrunk 10%", shrunk, ICV),
    ):
        changes = column(changed, name) / column(plain, name) - 1
        yield f"2 mm, {label}: change in {name}", ", ".join(f"{change:+.1%}" for change in changes)
