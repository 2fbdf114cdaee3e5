"""Intracranial volume, tissue volumes under age and planted changes, and white matter lesions."""

from functools import partial

import numpy as np
from scipy.stats import pearsonr

from adflow.bids import names
from adflow.bids.results import ICV, LESION_VOLUME
from adflow.imaging.image import load_image
from adflow.imaging.resample import resample
from tests import faults, planted
from tests.benchmarks.runs import (
    LEFT_HIPPOCAMPUS,
    RIGHT_HIPPOCAMPUS,
    column,
    made,
    of_people,
    one,
    percent_apart,
    percent_change,
    raw_head,
    real,
    verdict,
)
from tests.benchmarks.tables import at_least, at_most, count, scored, stated, within
from tests.scoring import dice, on_grid_of, region_ml, volume_ml

VENTRICLES = (41, 92, 5, 56)
QUARTER_TURNS = ((90, 0, 0), (0, 90, 0), (0, 0, 90), (-90, 0, 0), (0, -90, 0), (0, 0, -90))
YOUNG = "heads", ("sub-aomic", "sub-ecog")
OLD = "oasis1-heads", ("sub-0019_run-1", "sub-0179_run-1", "sub-0339_run-1", "sub-0352_run-1")
COARSE = "ixi", ("sub-IXI056", "sub-IXI165", "sub-IXI511", "sub-IXI609")
"""No constant was chosen by resampling these, or by planting atrophy in them."""
OUTLINES = {"heads": ("freesurfer", "desc-aseg_dseg.nii.gz"), "ixi": ("dlmuse", "dseg.nii.gz")}


def outlines(result, head):
    """Another program's labels, or else our GM and WM."""
    if result.bids.name not in OUTLINES:
        return head.with_data(sum(result.image(names.tissue_map(name)).data for name in ("GM", "WM")))
    program, suffix = OUTLINES[result.bids.name]
    labels = load_image(result.scan.path(result.bids / "derivatives" / program, suffix))
    return resample(labels, head.grid, mode="nearest")


def before_and_after(work, name, heads, change):
    """The results of some real heads, and those after ``change(result, head)``."""
    dataset, scans = heads
    before = [one(work, dataset, scan) for scan in scans]
    after = made(work, f"{name}-{dataset}", ((r.scan.name, change(r, raw_head(r))) for r in before))
    return before, [after[scan] for scan in scans]


def change_in(pair, *columns):
    return percent_change(*(sum(column(results, name) for name in columns) for results in pair))


def shrunk(work, heads):
    def change(result, head):
        return planted.atrophy_in_skull(head, outlines(result, head), 0.9)

    return before_and_after(work, "shrunk", heads, change)


def intracranial_rows(work):
    results = real(work, "oasis1-heads")
    icv = column(results, ICV)
    worst = np.abs(percent_change(of_people(results, "etiv"), icv)).max()
    yield scored("OASIS heads: worst difference from OASIS's `etiv`", worst, ".1f", "%", at_most(6))
    apart = percent_apart(icv[::2], icv[1::2]).mean()
    yield scored("OASIS heads: mean difference between rescans", apart, ".1f", "%", at_most(1))
    results = real(work, "ixi")
    (table,) = (results[0].bids / "derivatives/dlmuse").glob("*.tsv")
    icv, theirs = column(results, ICV), of_people(results, "icv_ml", table)
    yield scored("IXI: r with DLMUSE's", pearsonr(icv, theirs)[0], ".4f", "", at_least(0.994))
    worst = np.abs(percent_change(np.median(icv / theirs), icv / theirs)).max()
    yield scored("IXI: worst difference from the median ratio", worst, ".1f", "%", at_most(5))
    r, p = pearsonr(icv, of_people(results, "age"))
    yield scored("IXI: r with age", r, "+.2f", note=f"p = {p:.1g}")
    for label, heads, limit in (("young 1 mm", YOUNG, 1), ("2 mm", COARSE, 2), ("old 1 mm", OLD, 1)):
        change = change_in(shrunk(work, heads), ICV)
        yield scored(f"Brain shrunk by 10%, in {label} heads", change, "+.1f", "%", within(limit))
    pair = before_and_after(
        work, "dura", OLD, lambda r, head: planted.atrophy_in_skull(head, r.image(names.BRAIN_MASK), 0.9)
    )
    yield scored(
        "The same, with all else that lies in their masks", change_in(pair, ICV), "+.1f", "%", within(1)
    )


def smaller_left_hippocampus(result, head):
    left = planted.enclosing_ellipsoid(head.with_data(outlines(result, head).data == 17))
    return planted.shrink(head, *left, 0.85)


def planted_rows(work):
    results = real(work, "ixi")
    ventricles = [region_ml(result, *VENTRICLES) for result in results]
    shares = [ml / column(results, ICV) for ml in (column(results, "gm_ml"), ventricles)]
    r = [pearsonr(values, of_people(results, "age"))[0] for values in shares]
    yield scored("IXI: GM's and the ventricles' share of intracranial volume against age, r", r, "+.2f")
    change = change_in(shrunk(work, YOUNG), "gm_ml", "wm_ml")
    yield scored("Brain shrunk by 10% in two young heads: GM plus WM", change, "+.1f", "%")
    pair = before_and_after(work, "left", YOUNG, smaller_left_hippocampus)
    for side, index in (("left", LEFT_HIPPOCAMPUS), ("right", RIGHT_HIPPOCAMPUS)):
        change = percent_change(*([region_ml(result, index) for result in results] for results in pair))
        yield scored(f"Their left hippocampus shrunk by 15%: the {side} one", change, "+.1f", "%")
    pair = before_and_after(work, "slanted", COARSE, lambda _, head: faults.turned(head, (35, -30, 40)))
    for tissue in ("GM", "WM"):
        change = change_in(pair, f"{tissue.lower()}_ml")
        yield scored(f"2 mm heads turned by 61°, with splines: {tissue}", change, "+.1f", "%", within(1))
    scans = [result.scan.name for result in real(work, "oasis1-heads")]
    turns = dict(zip(scans, 2 * QUARTER_TURNS, strict=False))
    pair = before_and_after(
        work, "turned", ("oasis1-heads", scans), lambda r, head: faults.relabelled(head, turns[r.scan.name])
    )
    worst = np.abs([change_in(pair, name) for name in ("gm_ml", "wm_ml", "csf_ml")]).max()
    yield scored("OASIS heads turned by 90°: the largest change of a tissue", worst, ".1f", "%", at_most(1))
    passed = [verdict(result) == "pass" for result in pair[1]]
    yield stated("Of these, those that pass", count(passed, at_least(len(passed))), "all")


def lesion_places(result):
    return faults.lesion_places(result.image(names.tissue_map("WM")))


def with_lesions(result, head, share):
    """Balls whose brightness lies this share of the way from GM's to WM's."""
    grey = float(result.qc["gm_wm_ratio"])
    return faults.with_lesions(head, lesion_places(result), grey + share * (1 - grey))


def lesion_rows(work):
    for result in sorted(real(work, "lesions"), key=lambda result: result.scan.name):
        file = result.scan.person.path(result.bids / "derivatives/manual", names.LESIONS)
        traced = on_grid_of(file.parent / "anat" / file.name, result.path(names.LESIONS)) > 0.5
        white = 100 * np.mean(result.image(names.tissue_map("WM")).data[traced] > 0.5)
        when = "After contrast agent" if "ce-" in result.scan.name else "The patient"
        yield scored(f"{when}: traced lesions that count as WM", white, ".1f", "%", at_least(85))
        yield scored(
            f"{when}: the lesion mask, Dice", dice(result.image(names.LESIONS).data > 0, traced), ".2f"
        )
    results = real(work, "ixi", "malc")
    young = column(results, LESION_VOLUME)[of_people(results, "age") < 40]
    label = f"The most found in {len(young)} scans of people under 40"
    yield scored(label, young.max(), ".1f", " ml", at_most(0.5), f"median {np.median(young):.1f}")
    for percent, label in ((0, "as dark as GM"), (25, "a quarter of the way from GM to WM")):
        pair = before_and_after(work, f"lesions{percent}", YOUNG, partial(with_lesions, share=percent / 100))
        places, masks = map(lesion_places, pair[0]), [result.image(names.LESIONS) for result in pair[1]]
        found = [100 * mask.data[where].mean() for mask, where in zip(masks, places, strict=True)]
        totals = ", ".join(f"{volume_ml(mask):.1f}" for mask in masks)
        yield scored(f"Share found of planted balls, {label}", found, ".0f", "%", note=f"{totals} ml in all")


PARTS = {"intracranial": intracranial_rows, "planted": planted_rows, "lesions": lesion_rows}
