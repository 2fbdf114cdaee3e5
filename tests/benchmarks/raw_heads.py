"""Every region of raw heads, each side on its own: against DLMUSE and FreeSurfer, rescans and mirror images.

The parts also write tables of all regions into the work folder.
"""

import itertools
from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np

from adflow.anatomy import conform, mask, pose
from adflow.anatomy.deepbet import brain_probability
from adflow.bids import names
from adflow.bids.tsv import write_tsv
from adflow.data.regions import measure_name
from adflow.engines.fast import bias
from adflow.imaging import greedy, transforms
from adflow.imaging.image import load_image
from adflow.imaging.resample import resample
from tests import faults
from tests.benchmarks import runs
from tests.benchmarks.runs import by_region, column, made, of_people, percent_apart, raw_head, real, verdict
from tests.benchmarks.tables import NO_TARGET, at_least, at_most, count, figure, scored, span, stated
from tests.datasets import Result, adflow_here

DLMUSE = {
    **{"Hippocampus": [47], "Amygdala": [31], "Caudate": [36], "Putamen": [57], "Pallidum": [55]},
    **{"Thalamus": [59], "Ventral Diencephalon": [61], "Accumbens Area": [23], "Basal Forebrain": [76]},
    **{"Lateral Ventricle": [51], "Inferior Lateral Ventricle": [49]},
    **{"Cerebellum Gray Matter": [38], "Cerebellum White Matter": [40]},
    **{"Entorhinal": [116], "Parahippocampal": [170], "Fusiform": [122, 160], "Transverse Temporal": [206]},
    **{"Inferior Temporal": [132], "Middle Temporal": [154], "Superior Temporal": [200, 180, 184, 202]},
    **{"Lingual": [134], "Cuneus": [114], "Pericalcarine": [108], "Lateral Occipital": [128, 144, 156, 196]},
    **{"Precuneus": [168], "Superior Parietal": [198], "Inferior Parietal": [106], "Postcentral": [176]},
    **{"Supramarginal": [194, 174], "Precentral": [182], "Paracentral": [148, 150], "Insula": [102, 172]},
    **{"Superior Frontal": [190, 152, 192], "Middle Frontal": [142], "Pars Opercularis": [162, 118]},
    **{"Pars Triangularis": [204], "Pars Orbitalis": [164], "Lateral Orbitofrontal": [104, 136, 146, 178]},
    **{"Medial Orbitofrontal": [124, 140, 186], "Anterior Cingulate": [100], "Posterior Cingulate": [138]},
    "Isthmus Cingulate": [166],
}
"""The nearest labels to our regions, on the right. The protocols draw the cortex's borders differently."""
SMALLEST_ML = 0.5
"""A smaller region is in the full table, but is not named as the worst."""
OTHER_SIDE = {"Left": "Right", "Right": "Left"}
MEDIAL_TEMPORAL = ("Hippocampus", "Entorhinal", "Amygdala")


def their_labels(side, region):
    on_left = {23: 30, 76: 75}
    return [on_left.get(label, label + 1) if side == "Left" else label for label in DLMUSE[region]]


def our_ml(volumes, side, region):
    parts = (f"{side} {part}{region}" for part in ("", "Rostral ", "Caudal "))
    return sum(volumes.get(name, 0) for name in parts)


@cache
def dlmuse_ml(work):
    """For each IXI head: each label's volume, its part outside our mask, and our GM outside all labels."""
    sizes, lost, grey_outside = [], [], []
    for result in real(work, "ixi"):
        inside, grey = result.image(names.BRAIN_MASK), result.image(names.tissue_map("GM")).data
        file = result.scan.path(result.bids / "derivatives/dlmuse", "dseg.nii.gz")
        labels = resample(load_image(file), inside.grid, mode="nearest").data.astype(int)
        sizes.append(np.bincount(labels.ravel(), minlength=256) * inside.grid.voxel_ml)
        lost.append(np.bincount(labels[inside.data == 0], minlength=256) * inside.grid.voxel_ml)
        grey_outside.append(grey[labels == 0].sum() * inside.grid.voxel_ml)
    return np.array(sizes), np.array(lost), np.array(grey_outside)


def has_two_sides(sizes):
    """DLMUSE confused the two sides of one head."""
    return np.abs(np.log2(sizes[:, 47] / sizes[:, 48])) < 1


def mask_rows(work):
    sizes, lost, grey = dlmuse_ml(work)

    def outside(labels, heads=slice(None)):
        return 100 * lost[heads][:, labels].sum(1) / sizes[heads][:, labels].sum(1)

    entorhinal, pole = outside([116, 117]), outside([202, 203])
    yield scored("Entorhinal cortex outside the mask, mean", entorhinal.mean(), ".1f", "%", at_most(4))
    yield scored("The same, worst head", entorhinal.max(), ".1f", "%", at_most(12))
    yield scored(
        "Temporal pole outside the mask", pole.mean(), ".1f", "%", at_most(8), f"worst {pole.max():.1f}%"
    )
    most, region = max(
        (outside(their_labels(side, region), has_two_sides(sizes)).max(), f"{side} {region}")
        for region, side in itertools.product(DLMUSE, OTHER_SIDE)
    )
    yield scored("The most of any region outside the mask", most, ".0f", "%", note=region.lower())
    yield scored(
        "GM outside DLMUSE's brain", grey.mean(), ".1f", " ml", at_most(5.6), f"worst {grey.max():.1f}"
    )
    coil = real(work, "coil")
    yield stated("The coil's two reconstructions", ", ".join(map(verdict, coil)), "pass")
    yield scored("Their difference in GM", percent_apart(*column(coil, "gm_ml")), ".2f", "%", at_most(2))
    apart = [percent_apart(*column(coil, name)) for name in ("wm_ml", "icv_ml")]
    yield scored("The same in WM and intracranial volume", apart, ".1f", "%")


def region_row(measure, cells, median="", worst=""):
    return {"Measure": measure, **dict(zip(MEDIAL_TEMPORAL, cells, strict=True))} | {
        "Median region": median,
        "Worst region": worst,
    }


def by_side(cell):
    return [", ".join(cell(f"{side} {region}") for side in OTHER_SIDE) for region in MEDIAL_TEMPORAL]


def against_dlmuse(work):
    results, sizes = real(work, "ixi"), dlmuse_ml(work)[0]
    volumes, kept, ours, theirs = list(map(by_region, results)), has_two_sides(sizes), {}, {}
    r, off = {}, {}
    for region, side in itertools.product(DLMUSE, OTHER_SIDE):
        name = f"{side} {region}"
        ours[name] = np.array([our_ml(each, side, region) for each in volumes])
        theirs[name] = sizes[:, their_labels(side, region)].sum(1)
        ratios = ours[name][kept] / theirs[name][kept]
        r[name] = np.corrcoef(ours[name][kept], theirs[name][kept])[0, 1]
        off[name] = 100 * np.abs(ratios / np.median(ratios) - 1).max()
    write_tsv(work / "against_dlmuse.tsv", [{"region": n, "r": r[n], "worst_percent": off[n]} for n in r])
    both = [
        np.corrcoef(*(ml[f"Left {region}"] + ml[f"Right {region}"] for ml in (ours, theirs)))[0, 1]
        for region in MEDIAL_TEMPORAL
    ]
    targets, worst = (NO_TARGET, at_least(0.85), NO_TARGET), min(r, key=r.get)
    cells = [figure(value, ".3f", target=target) for value, target in zip(both, targets, strict=True)]
    yield region_row("r with DLMUSE, both sides together", cells)
    yield region_row(
        f"r with DLMUSE, left and right ({kept.sum()} heads)",
        by_side(lambda name: f"{r[name]:.2f}"),
        f"{np.median(list(r.values())):.2f}",
        f"{figure(r[worst], '.2f')}, {worst.lower()}",
    )
    cells = by_side(lambda name: f"{off[name]:.0f}%")
    yield region_row("Its worst head, from the median ratio", cells, worst=f"{off[worst]:.0f}%")


def against_freesurfer(work):
    results = real(work, "oasis1-heads")

    def ratios(name):
        theirs = of_people(results, f"{measure_name(name)}_ml", "derivatives/freesurfer/volumes.tsv")
        return span(([by_region(result)[name] for result in results] / theirs)[~np.isnan(theirs)], ".2f")

    return region_row("Over FreeSurfer's, in the OASIS heads", by_side(ratios))


def differences(pairs, mirrored=False):
    """By region, each pair's difference in percent. A mirror image's left is compared with the right."""
    found = {}
    for first, second in ([by_region(result) for result in pair] for pair in pairs):
        for name, volume in first.items():
            side, region = name.split(maxsplit=1)
            other = second[f"{OTHER_SIDE[side]} {region}" if mirrored else name]
            found.setdefault(name, []).append(
                percent_apart(volume, other) if volume >= SMALLEST_ML else np.nan
            )
    return {name: np.array(values) for name, values in found.items() if not np.isnan(values).all()}


def summarised(label, apart, file, limits):
    """``limits`` has the targets of some regions, in percent, by ``(region, "mean" or "worst")``."""
    means, worsts = ({n: of(values) for n, values in apart.items()} for of in (np.nanmean, np.nanmax))
    write_tsv(file, [{"region": n, "mean_percent": means[n], "worst_percent": worsts[n]} for n in apart])
    cells, worst = [], max(worsts, key=worsts.get)
    for region in MEDIAL_TEMPORAL:
        values = [apart[f"{side} {region}"] for side in OTHER_SIDE]
        mean, most = (
            figure(value, ".1f", "%", at_most(limits.get((region, kind), np.inf)))
            for kind, value in (("mean", np.nanmean(values)), ("worst", np.nanmax(values)))
        )
        cells.append(f"{mean} ({most})")
    median = f"{np.median(list(means.values())):.1f}%"
    return region_row(f"{label}: mean (worst)", cells, median, f"{worsts[worst]:.0f}%, {worst.lower()}")


def rescans(work):
    results = real(work, "oasis1-heads")
    return list(zip(results[::2], results[1::2], strict=True))


def mirror_images(work):
    """The OASIS heads and every 14th of IXI, each with its mirror image's result."""
    heads = [*real(work, "oasis1-heads"), *real(work, "ixi")[::14]]
    mirrors = made(work, "mirrored", ((r.scan.name, faults.mirrored(raw_head(r))) for r in heads))
    return [(result, mirrors[result.scan.name]) for result in heads]


def region_rows(work):
    yield from against_dlmuse(work)
    yield against_freesurfer(work)
    pairs, limits = rescans(work), {("Hippocampus", "mean"): 2, ("Hippocampus", "worst"): 4.5}
    yield summarised(f"{len(pairs)} rescans", differences(pairs), work / "rescans.tsv", limits)
    pairs, limits = mirror_images(work), {("Hippocampus", "worst"): 3, ("Entorhinal", "worst"): 10}
    apart = differences(pairs, mirrored=True)
    yield summarised(f"{len(pairs)} mirror images", apart, work / "mirrored.tsv", limits)


def both_ways(network, volume, device):
    mirrored = brain_probability(network, volume[::-1], device)[::-1]
    return (brain_probability(network, volume, device) + mirrored) / 2


SLOW_FORMS = {
    "the mask from the mirror image too": lambda: mock.patch.object(
        mask.deepbet, "brain_probability", both_ways
    ),
    "the mask in float32": lambda: mock.patch.object(mask.deepbet, "cpu_has_bfloat16", lambda: False),
    "the pose searched all round": lambda: mock.patch.multiple(
        pose, _CERTAIN=2, _CONVINCING=2, _BELIEVABLE=2
    ),
    "the bias field from every voxel": lambda: mock.patch.object(bias, "_SAMPLE_MM", 1),
    "three times the warp's steps": lambda: mock.patch.object(
        greedy, "LEVELS", tuple(replace(level, steps=3 * level.steps) for level in greedy.LEVELS)
    ),
    "the warp inverted to 0.002 mm": lambda: mock.patch.object(
        transforms.invert, "__defaults__", ("cpu", 0.002, 200)
    ),
    "0.7 mm voxels kept": lambda: mock.patch.object(conform, "FINEST_MM", 0.5),
}


def shortcut_rows(work):
    """Each shortcut for speed against its slow form, beside the difference between rescans."""
    by_rescans = {name: np.nanmean(values) for name, values in differences(rescans(work)).items()}
    old = [runs.one(work, "oasis1-heads", f"sub-{label}_run-1") for label in ("0019", "0179", "0339")]
    for number, (label, slow_form) in enumerate(SLOW_FORMS.items()):
        heads = [runs.one(work, "heads", "sub-forrest")] if "0.7 mm" in label else old
        bids, folder = runs.written(work, f"slow-{number}", runs.raw_files(heads)), work / f"slow-{number}"
        with slow_form():
            done = adflow_here(bids, folder, "participant", *runs.IMAGES_ONLY)
        assert done.returncode == 0, done.stdout + done.stderr
        apart = differences([(result, Result(bids, folder, result.scan)) for result in heads])
        moved = {name: np.nanmean(values) for name, values in apart.items() if name in by_rescans}
        worst = max(moved, key=moved.get)
        yield {
            "Slow form": label,
            "Median region": f"{np.median(list(moved.values())):.2f}%",
            "Hippocampus": f"{max(moved[f'{side} Hippocampus'] for side in OTHER_SIDE):.2f}%",
            "Worst region (its rescans)": f"{moved[worst]:.1f}% ({by_rescans[worst]:.1f}%), {worst.lower()}",
            "Regions beyond their rescans": count([moved[n] > by_rescans[n] for n in moved], at_most(0)),
        }


PARTS = {"mask": mask_rows, "regions": region_rows, "shortcuts": shortcut_rows}
