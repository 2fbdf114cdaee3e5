"""Cortical thickness: phantoms, rescans, FreeSurfer, planted thinning, voxel sizes and blur."""

from unittest import mock

import numpy as np
from scipy import ndimage
from scipy.stats import pearsonr

from adflow.bids import names
from adflow.bids.tsv import read_tsv
from adflow.data.regions import AD_SIGNATURE, CORTEX, LOBES, measure_name, on_side
from adflow.imaging import template
from adflow.imaging.resample import blur, coarsen, regrid, resample
from tests import cortex
from tests.benchmarks import runs
from tests.benchmarks.raw_heads import mirror_images
from tests.benchmarks.runs import by_region, made, of_people, one, percent_apart, raw_head, real
from tests.benchmarks.tables import (
    NO_TARGET,
    Target,
    at_least,
    at_most,
    figure,
    interval,
    scored,
    stated,
    within,
)
from tests.datasets import REAL_DATA, Result, adflow_here

ALL, SIGNATURE = on_side("", CORTEX), on_side("", AD_SIGNATURE)
PHANTOM_MM = (1.5, 2, 2.5, 3)


def mean_mm(result, regions=ALL):
    """Weighted by area, as in the group's table."""
    volumes, thickness = by_region(result), by_region(result, "thickness_mm")
    return sum(volumes[name] for name in regions) / sum(volumes[name] / thickness[name] for name in regions)


def each_mm(result):
    thickness = by_region(result, "thickness_mm")
    return np.array([thickness[name] for name in ALL])


def indices(regions):
    return [index for index, name in template.region_names().items() if name in regions]


def phantoms(result):
    """The cerebrum of a raw head replaced by a phantom. The cerebellum and the deep nuclei stay."""
    head, white, labels = raw_head(result), *map(result.image, (names.tissue_map("WM"), names.REGIONS))
    distance, inside = cortex.distance_from(white), result.image(names.BRAIN_MASK).data > 0
    stays = ndimage.binary_dilation((labels.data > 0) & ~np.isin(labels.data, indices(ALL)))
    level = np.median(head.data[white.data > 0.9])
    for mm, grey in [*((mm, 0.6) for mm in PHANTOM_MM), (2.5, 0.78)]:
        phantom = level * cortex.imaged(cortex.grown_tissues(distance, mm), grey).data
        whole = head.with_data(np.where(inside & ~stays, phantom, head.data))
        yield f"sub-t{10 * mm:.0f}g{100 * grey:.0f}", whole


def phantom_rows(work):
    results = made(work, "cortex", phantoms(one(work, "oasis1-heads", "sub-0019_run-1")))
    found = np.array([mean_mm(results[f"sub-t{10 * mm:.0f}g60"]) for mm in PHANTOM_MM])
    yield scored("Phantoms of 1.5, 2, 2.5 and 3 mm: error", found - PHANTOM_MM, "+.2f", " mm", within(0.2))
    yield scored("The same, slope", np.polyfit(PHANTOM_MM, found, 1)[0], ".2f", "", Target(0.9, 1.1))
    change = mean_mm(results["sub-t25g78"]) - found[2]
    yield scored("False change when GM goes from 0.60 to 0.78 of WM", change, "+.2f", " mm", within(0.05))


def correlation_row(label, first, second, target=NO_TARGET):
    found = pearsonr(first, second)
    return stated(
        label, interval(found.statistic, *found.confidence_interval(), target=target), target.text()
    )


def repeat_rows(work, pairs):
    apart = np.array([percent_apart(*map(each_mm, pair)) for pair in pairs])
    is_raw = np.array([pair[0].bids.name == "oasis1-heads" for pair in pairs])
    means, worst = [apart.mean(), apart[is_raw].mean()], apart.mean(0).argmax()
    label = f"A region between {len(pairs)} rescans, and in the {is_raw.sum()} raw heads alone"
    yield scored(label, means, ".2f", "%", at_most(1.5))
    yield scored("The same, worst region", apart[:, worst].mean(), ".1f", "%", note=ALL[worst].lower())
    yield scored("The same, worst head", apart.mean(1).max(), ".1f", "%")
    signature = [percent_apart(*(mean_mm(result, SIGNATURE) for result in pair)) for pair in pairs]
    yield scored("The signature between rescans", np.mean(signature), ".2f", "%", at_most(1))
    swapped = [ALL.index(name) for region in CORTEX for name in reversed(on_side("", [region]))]
    mirrors = [pair for pair in mirror_images(work) if pair[0].bids.name == "oasis1-heads"]
    apart = np.array([np.abs(each_mm(head) - each_mm(mirror)[swapped]) for head, mirror in mirrors])
    note = f"worst {apart.max():.2f}, {ALL[apart.max(0).argmax()].lower()}"
    yield scored(f"A region against {len(mirrors)} mirror images", apart.mean(), ".2f", " mm", note=note)


def freesurfer_rows(scans):
    rows = {
        row["participant_id"]: row
        for dataset in ("malc", "oasis1-heads")
        for row in read_tsv(REAL_DATA / dataset / "derivatives/thickness.tsv")
        if row["source"] == "freesurfer"
    }
    ours = np.array([each_mm(scans[person][0]) for person in rows])
    theirs = np.array([[float(row[measure_name(name)]) for name in ALL] for row in rows.values()])
    r = [pearsonr(*region).statistic for region in zip(ours.T, theirs.T, strict=True)]
    middle, worst = np.argsort(r)[[len(r) // 2 - 1, 0]]
    for label, chosen, target in (
        (f"r with FreeSurfer in {len(ours)} people: whole cortex", slice(None), at_least(0.85)),
        ("The same, median region", [middle], at_least(0.7)),
        (f"The same, worst region ({ALL[worst].lower()})", [worst], NO_TARGET),
        ("The same, signature", np.isin(ALL, SIGNATURE), at_least(0.65)),
    ):
        yield correlation_row(label, ours[:, chosen].mean(1), theirs[:, chosen].mean(1), target)
    yield scored("Mean difference from FreeSurfer", (ours - theirs).mean(), "+.2f", " mm", within(0.3))


def thinned(result, lobe):
    head, labels = raw_head(result), result.image(names.REGIONS).data
    in_lobe = np.isin(labels, indices(lobe))
    where = ndimage.binary_dilation(in_lobe, iterations=3) & (in_lobe | (labels == 0))
    distance = cortex.distance_from(result.image(names.tissue_map("WM")))
    csf = np.median(head.data[np.isin(labels, template.region_indices("Ventricle"))])
    return cortex.thinned(head, distance, where, 0.2, csf)


def thinning_rows(work):
    lobe = on_side("Left", LOBES["temporal"])
    heads = [one(work, "oasis1-heads", f"sub-{name}_run-1") for name in ("0339", "0012")]
    after = made(work, "thinned", ((result.scan.name, thinned(result, lobe)) for result in heads))
    for label, regions, target in (
        (
            "0.2 mm of thinning planted in the left temporal lobe, at 79 and 30 years",
            lobe,
            Target(0.15, 0.25),
        ),
        ("The same, in the rest of the cortex", [name for name in ALL if name not in lobe], within(0.03)),
    ):
        lost = [mean_mm(result, regions) - mean_mm(after[result.scan.name], regions) for result in heads]
        yield scored(label, lost, ".3f", " mm", target)


def thickness_rows(work):
    scans = {}
    for result in real(work, "malc", "oasis1-heads"):
        scans.setdefault(result.scan.participant_id, []).append(result)
    yield from phantom_rows(work)
    yield from repeat_rows(work, [pair for pair in scans.values() if len(pair) == 2])
    yield from freesurfer_rows(scans)
    first = [results[0] for results in scans.values()]
    label = f"r with age, in {len(first)} people"
    yield correlation_row(label, list(map(mean_mm, first)), of_people(first, "age"), at_most(-0.8))
    yield from thinning_rows(work)


def resampled(*spacing):
    return lambda head: regrid(head, head.grid.with_spacing(spacing))


SOFTENED = {
    "resampled to 1.2×1×1 mm": resampled(1.2, 1, 1),
    "resampled to 1.5×1×1 mm": resampled(1.5, 1, 1),
    **{f"resampled to {mm}×{mm}×{mm} mm": resampled(mm, mm, mm) for mm in (1.25, 1.5, 2)},
    "blurred by a Gaussian of SD 0.6 mm": lambda head: blur(head, 0.6),
    "reduced to 2 mm and interpolated back": lambda head: resample(coarsen(head, 2), head.grid),
}


def sharpness_rows(work):
    """The limit on the voxel size is lifted, to show why it is there."""
    fine, out = one(work, "heads", "sub-aomic"), work / "softened"
    images = ((f"sub-{index}", soften(raw_head(fine))) for index, soften in enumerate(SOFTENED.values()))
    bids = runs.written(work, out.name, images)
    with mock.patch("adflow.data.regions.COARSEST_FOR_THICKNESS_MM", 3):
        adflow_here(bids, out, "participant", *runs.IMAGES_ONLY)
    for index, label in enumerate(SOFTENED):
        result = Result(bids, out, names.Scan(f"sub-{index}"))
        change = each_mm(result) - each_mm(fine)
        yield {
            "A 1 mm head": label,
            "Mean change, mm": figure(change.mean(), "+.2f"),
            "Worst region": figure(np.abs(change).max(), ".2f"),
            "Verdict": runs.verdict(result),
        }


PARTS = {"thickness": thickness_rows, "sharpness": sharpness_rows}
