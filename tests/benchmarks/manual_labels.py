"""Tissues, registration and the hippocampus against manual labels and a phantom, and the engines compared."""

import itertools
from collections import defaultdict
from dataclasses import replace

import numpy as np

from adflow.bids import names
from adflow.imaging.image import load_image
from tests.benchmarks.runs import (
    HIPPOCAMPI,
    column,
    made,
    of_people,
    one,
    percent_apart,
    raw_files,
    real,
    verdict,
)
from tests.benchmarks.tables import NO_TARGET, at_least, at_most, count, scored, stated
from tests.benchmarks.thickness import mean_mm
from tests.scoring import (
    apply_with_ants,
    dice,
    field_jacobians,
    is_one_solid_piece,
    on_grid_of,
    region_ml,
    volume_ml,
)

MANUAL_HIPPOCAMPI = [47, 48]
FOR_ANTS = ("0061", "0083", "0145", "0220")
"""People of MALC, aged 20, 89, 34 and 75. ANTs takes about two CPU-minutes a scan."""


def manual(result, kind):
    return result.scan.path(result.bids / "derivatives/manual", f"desc-{kind}_dseg.nii.gz")


def template_dice(results):
    """For each pair of scans, the Dice of their manual labels in template space: all, and the hippocampi."""
    warped, scores = [], []
    for result in results:
        transform = result.path(names.transform("T1w", names.MNI))
        reference = result.path(names.in_space(names.MNI, names.PREPROC_T1W))
        labels = apply_with_ants(manual(result, "regions"), reference, transform, "nearestNeighbor")
        warped.append(labels.astype(np.uint8).ravel())
    sizes = [np.bincount(labels, minlength=256) for labels in warped]
    for a, b in itertools.combinations(range(len(results)), 2):
        shared = np.bincount(warped[a][warped[a] == warped[b]], minlength=256)
        overlap = 2 * shared / np.maximum(sizes[a] + sizes[b], 1)
        large = np.minimum(sizes[a], sizes[b]) >= 100
        scores.append([overlap[1:][large[1:]].mean(), overlap[MANUAL_HIPPOCAMPI].mean()])
    return np.array(scores).T


def folded_voxels(results):
    return sum((field_jacobians(r.path(names.transform("T1w", names.MNI))) <= 0).sum() for r in results)


def native_dice(result):
    """Of GM, WM and the hippocampus."""
    grid = result.path(names.BRAIN_MASK)
    tissues, regions = (on_grid_of(manual(result, kind), grid) for kind in ("tissues", "regions"))
    ours, sides = result.image(names.REGIONS).data, zip(HIPPOCAMPI, MANUAL_HIPPOCAMPI, strict=True)
    return [
        dice(result.image(names.tissue_map("GM")).data > 0.5, tissues == 2),
        dice(result.image(names.tissue_map("WM")).data > 0.5, tissues == 3),
        np.mean([dice(ours == own, regions == traced) for own, traced in sides]),
    ]


def phantom_dice(result):
    """Of GM and WM."""
    for suffix in map(names.tissue_map, ("GM", "WM")):
        truth = on_grid_of(result.scan.path(result.bids / "derivatives/truth", suffix), result.path(suffix))
        yield dice(result.image(suffix).data > 0.5, truth > 0.5)


def spread_against_freesurfer(results, region, indices):
    """The largest ratio over the smallest. A person's ratio is the mean over their scans."""
    table, ratios = "../oasis1-slabs/derivatives/freesurfer/volumes.tsv", defaultdict(list)
    theirs = sum(of_people(results, f"{side}_{region}_ml", table) for side in ("left", "right"))
    for result, ml in zip(results, theirs, strict=True):
        ratios[result.scan.participant_id].append(region_ml(result, *indices) / ml)
    means = [np.mean(values) for values in ratios.values()]
    return np.nanmax(means) / np.nanmin(means)


def dice_row(label, scores, is_old, target=NO_TARGET):
    return scored(f"{label}, Dice", scores.mean(), ".3f", "", target, f"{scores[is_old].mean():.3f}")


def manual_rows(work):
    results = real(work, "malc")
    is_old = of_people(results, "age") > 60
    is_first = np.array([result.scan.session_id == "ses-1" for result in results])
    everything, hippocampus = template_dice(list(itertools.compress(results, is_first)))
    is_old_pair = [any(pair) for pair in itertools.combinations(is_old[is_first], 2)]
    yield dice_row("Template space: all labels", everything, is_old_pair)
    yield dice_row("Template space: hippocampus", hippocampus, is_old_pair)
    yield scored("Folded voxels", folded_voxels(results), ".0f")
    grey, white, hippocampus = np.array(list(map(native_dice, results))).T
    yield dice_row("GM", grey, is_old)
    yield dice_row("WM", white, is_old)
    yield dice_row("Hippocampus", hippocampus, is_old, at_least(0.83))
    yield scored("The same, worst scan", hippocampus.min(), ".3f")
    labels = (load_image(manual(result, "regions")) for result in results)
    traced = [volume_ml(image.with_data(np.isin(image.data, MANUAL_HIPPOCAMPI))) for image in labels]
    ours = np.array([region_ml(result, *HIPPOCAMPI) for result in results])
    slope = np.polyfit(traced, ours, 1)[0]
    yield scored("Slope of our hippocampal volume against the manual one", slope, ".2f", "", at_least(0.7))
    second = np.flatnonzero(~is_first)
    apart = [percent_apart(ml[second - 1], ml[second]).mean() for ml in (column(results, "gm_ml"), ours)]
    yield scored("Rescans: difference in GM, and in the hippocampi", apart, ".1f", "%")
    yield scored("Phantom: GM and WM, Dice", list(phantom_dice(*real(work, "phantom"))), ".3f")
    results = real(work, "malc", "oasis1-heads")
    maps = (result.image(names.REGIONS).data for result in results)
    solid = [is_one_solid_piece(regions == index) for regions in maps for index in HIPPOCAMPI]
    yield stated(
        "With the OASIS heads: hippocampi in one solid piece", count(solid, at_least(len(solid))), "all"
    )
    for region, indices, limit in (("hippocampus", HIPPOCAMPI, 1.1), ("entorhinal", (36, 87), 1.4)):
        spread = spread_against_freesurfer(results, region, indices)
        label = f"With the OASIS heads: largest over smallest ratio to FreeSurfer, {region}"
        yield scored(label, spread, ".2f", "", at_most(limit))


def engine_cells(*results):
    *malc, phantom, head = results
    tissues = ", ".join(f"{ml:.0f}" for name in ("gm_ml", "wm_ml") for ml in column([head], name))
    scores = {
        "MALC, template space: all labels and hippocampus, Dice": template_dice(malc).mean(1),
        "MALC: GM, WM and hippocampus, Dice": np.mean(list(map(native_dice, malc)), 0),
        "Phantom: GM and WM, Dice": phantom_dice(phantom),
    }
    return {name: ", ".join(f"{score:.3f}" for score in values) for name, values in scores.items()} | {
        "MALC: folded voxels": folded_voxels(malc),
        "The raw head: GM and WM, ml": tissues,
        "The raw head: hippocampi, ml": f"{region_ml(head, *HIPPOCAMPI):.2f}",
        "The raw head: mean thickness, mm": f"{mean_mm(head):.2f}",
        "Scans that pass quality control": count([verdict(result) == "pass" for result in results]),
    }


def engine_rows(work):
    fast = [one(work, "malc", f"sub-{label}_ses-1") for label in FOR_ANTS]
    fast += [*real(work, "phantom"), one(work, "oasis1-heads", "sub-0339_run-1")]
    made(work, "ants", raw_files(fast), "--engine", "ants")
    by_ants = engine_cells(*(replace(result, out=work / "ants") for result in fast))
    for measure, cell in engine_cells(*fast).items():
        yield {"Measure": measure, "`fast`": cell, "`ants`": by_ants[measure]}


PARTS = {"manual-labels": manual_rows, "engines": engine_rows}
