"""Cortical thickness: phantoms, rescans, FreeSurfer, planted thinning and voxel sizes.

Parts of ``tests.benchmarks.accuracy``.
"""

from unittest import mock

import numpy as np
from scipy import ndimage
from scipy.stats import pearsonr

from adflow.bids import names
from adflow.bids.tsv import read_tsv
from adflow.data.regions import AD_SIGNATURE, CORTEX, LOBES, measure_name, on_side
from adflow.imaging import template
from adflow.imaging.resample import regrid
from tests import cortex
from tests.benchmarks.runs import by_region, participants, percent_apart, raw_head, run, run_made
from tests.datasets import REAL_DATA, Result, adflow_here, make_dataset

ALL, SIGNATURE = on_side("", CORTEX), on_side("", AD_SIGNATURE)
PHANTOM_MM = (1.5, 2, 2.5, 3)


def mean_mm(result, regions=ALL):
    """Weighted by area, as in the group's table."""
    volumes, thickness = by_region(result), by_region(result, "thickness_mm")
    return sum(volumes[name] for name in regions) / sum(volumes[name] / thickness[name] for name in regions)


def each_mm(result):
    thickness = by_region(result, "thickness_mm")
    return np.array([thickness[name] for name in ALL])


def one_of(out, engine, dataset, name):
    return next(r for r in run(REAL_DATA / dataset, out / dataset, engine)[0] if r.scan.name == name)


def indices(regions):
    return [index for index, name in template.region_names().items() if name in regions]


def phantoms(result):
    """The cerebrum of a raw head replaced by a phantom. The cerebellum and the deep nuclei stay."""
    head, white, labels = raw_head(result), *map(result.image, (names.tissue_map("WM"), names.REGIONS))
    distance, inside = cortex.distance_from(white), result.image(names.BRAIN_MASK).data > 0
    stays = ndimage.binary_dilation((labels.data > 0) & ~np.isin(labels.data, indices(ALL)))
    level, images = np.median(head.data[white.data > 0.9]), {}
    for mm, grey in [*((mm, 0.6) for mm in PHANTOM_MM), (2.5, 0.78)]:
        phantom = level * cortex.imaged(cortex.grown_tissues(distance, mm), grey).data
        whole = head.with_data(np.where(inside & ~stays, phantom, head.data))
        images[f"sub-t{10 * mm:.0f}g{100 * grey:.0f}"] = whole
        if mm == PHANTOM_MM[0]:
            tight = ndimage.binary_fill_holes((distance.data < mm + 1) | stays) & inside
            images["sub-stripped"] = whole.with_data(whole.data * tight)
    return images


def score_phantoms(out, engine):
    old = one_of(out, engine, "oasis1-heads", "sub-0019_run-1")
    results = run_made(lambda: phantoms(old), out, "cortex", engine)
    found = np.array([mean_mm(results[f"sub-t{10 * mm:.0f}g60"]) for mm in PHANTOM_MM])
    yield "phantoms of 1.5, 2, 2.5 and 3 mm", ", ".join(f"{mm:.2f}" for mm in found)
    yield "the same, slope", f"{np.polyfit(PHANTOM_MM, found, 1)[0]:.2f}"
    yield "GM from 0.60 to 0.78 of WM: change", f"{mean_mm(results['sub-t25g78']) - found[2]:+.3f} mm"
    yield "phantoms' verdicts", ", ".join(result.qc["verdict"] for result in results.values())


def with_interval(first, second):
    result = pearsonr(first, second)
    return "{:.2f} ({:.2f} to {:.2f})".format(result.statistic, *result.confidence_interval())


def score_real(out, engine):
    scans, ages, theirs = {}, {}, {}
    for dataset in ("malc", "oasis1-heads"):
        for result in run(REAL_DATA / dataset, out / dataset, engine)[0]:
            scans.setdefault(result.scan.participant_id, []).append(result)
        ages |= {name: float(row["age"]) for name, row in participants(dataset).items()}
        for row in read_tsv(REAL_DATA / dataset / "derivatives/thickness.tsv"):
            if row["source"] == "freesurfer":
                theirs[row["participant_id"]] = [float(row[measure_name(name)]) for name in ALL]
    pairs = [pair for pair in scans.values() if len(pair) == 2]
    apart = np.array([percent_apart(*map(each_mm, pair)) for pair in pairs])
    is_raw = np.array([pair[0].bids.name == "oasis1-heads" for pair in pairs])
    yield (
        f"a region between {len(pairs)} rescans; raw heads alone",
        f"{apart.mean():.2f}%; {apart[is_raw].mean():.2f}%",
    )
    yield (
        "the same, worst region; worst head",
        f"{apart.mean(0).max():.1f}%, {ALL[apart.mean(0).argmax()]}; {apart.mean(1).max():.1f}%",
    )
    signature = [percent_apart(*(mean_mm(result, SIGNATURE) for result in pair)) for pair in pairs]
    yield "the signature between rescans", f"{np.mean(signature):.2f}%"
    ours, theirs = np.array([each_mm(scans[name][0]) for name in theirs]), np.array(list(theirs.values()))
    chosen, r = (
        np.isin(ALL, SIGNATURE),
        [pearsonr(*region).statistic for region in zip(ours.T, theirs.T, strict=True)],
    )
    middle, worst = np.argsort(r)[[len(r) // 2 - 1, 0]]
    yield (
        f"r with FreeSurfer in {len(ours)} people: whole cortex",
        with_interval(ours.mean(1), theirs.mean(1)),
    )
    yield "the same, median region", with_interval(ours[:, middle], theirs[:, middle])
    yield f"the same, worst region ({ALL[worst]})", with_interval(ours[:, worst], theirs[:, worst])
    yield "the same, signature", with_interval(ours[:, chosen].mean(1), theirs[:, chosen].mean(1))
    yield "mean difference from FreeSurfer", f"{(ours - theirs).mean():+.2f} mm"
    whole = [mean_mm(results[0]) for results in scans.values()]
    yield f"r with age in {len(scans)} people", with_interval(whole, [ages[name] for name in scans])


def score_mirrored(out, engine):
    """Of the OASIS heads, which the part ``repeats`` mirrors."""
    swapped = [ALL.index(name) for region in CORTEX for name in reversed(on_side("", [region]))]
    apart = []
    for result in run(REAL_DATA / "oasis1-heads", out / "oasis1-heads", engine)[0]:
        mirror = Result(out / "mirrored-input", out / "mirrored", result.scan)
        apart.append(np.abs(each_mm(result) - each_mm(mirror)[swapped]))
    worst = f"{np.max(apart):.2f}, {ALL[np.max(apart, 0).argmax()]}"
    yield "a region's thickness against the mirror image, mean (worst)", f"{np.mean(apart):.2f} mm ({worst})"


def score_thinning(out, engine):
    lobe = on_side("Left", LOBES["temporal"])
    heads = [one_of(out, engine, "oasis1-heads", f"sub-{name}_run-1") for name in ("0012", "0339")]

    def thinned(result):
        in_lobe = np.isin(result.image(names.REGIONS).data, indices(lobe))
        others = (result.image(names.REGIONS).data > 0) & ~in_lobe
        where = ndimage.binary_dilation(in_lobe, iterations=3) & ~others
        distance = cortex.distance_from(result.image(names.tissue_map("WM")))
        head = raw_head(result)
        csf = np.median(
            head.data[np.isin(result.image(names.REGIONS).data, template.region_indices("Ventricle"))]
        )
        return cortex.thinned(head, distance, where, 0.2, csf)

    after = run_made(lambda: {result.scan.name: thinned(result) for result in heads}, out, "thinned", engine)
    for label, regions in (("there", lobe), ("elsewhere", [name for name in ALL if name not in lobe])):
        changes = (mean_mm(after[result.scan.name], regions) - mean_mm(result, regions) for result in heads)
        yield f"0.2 mm planted in the left temporal lobe: {label}", ", ".join(f"{mm:+.3f}" for mm in changes)


def score_voxel_sizes(out, engine):
    fine = one_of(out, engine, "heads", "sub-aomic")
    head, sizes = raw_head(fine), [(1.2, 1, 1), (1.5, 1, 1), (1.25,) * 3, (1.5,) * 3, (2,) * 3]
    images = {f"sub-{index}": regrid(head, head.grid.with_spacing(size)) for index, size in enumerate(sizes)}
    bids = make_dataset(out / "voxels-input", images)
    with mock.patch("adflow.data.regions.COARSEST_FOR_THICKNESS_MM", 3):
        adflow_here(bids, out / "voxels", "participant", "--engine", engine, "--model", "none")
    for name, size in zip(images, sizes, strict=True):
        change = each_mm(Result(bids, out / "voxels", names.Scan(name))) - each_mm(fine)
        label = "×".join(f"{mm:g}" for mm in size)
        yield (
            f"resampled to {label} mm: mean change (worst region)",
            f"{change.mean():+.2f} mm ({np.abs(change).max():.2f})",
        )
