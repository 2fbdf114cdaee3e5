"""Every region of raw heads, each side on its own: against DLMUSE and FreeSurfer, rescans and mirror images.

Parts of ``tests.benchmarks.accuracy``. Each also writes a table of all regions into the output folder.
"""

import itertools
from dataclasses import replace
from unittest import mock

import numpy as np

from adflow.anatomy import conform, mask, pose
from adflow.anatomy.deepbet import brain_probability
from adflow.bids import names
from adflow.bids.names import Scan
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.data.regions import measure_name
from adflow.engines.fast import bias
from adflow.imaging import greedy, transforms
from adflow.imaging.image import load_image
from adflow.imaging.resample import resample
from tests import faults
from tests.benchmarks.runs import by_region, percent_apart, raw_head, run, run_made
from tests.datasets import REAL_DATA, Result, adflow_here, make_dataset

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


def their_labels(side, region):
    on_left = {23: 30, 76: 75}
    return [on_left.get(label, label + 1) if side == "Left" else label for label in DLMUSE[region]]


def our_ml(volumes, side, region):
    parts = (f"{side} {part}{region}" for part in ("", "Rostral ", "Caudal "))
    return sum(volumes.get(name, 0) for name in parts)


def score_against_dlmuse(out, engine):
    results, _ = run(REAL_DATA / "ixi", out / "ixi", engine)
    sizes, lost, grey_outside = [], [], []
    for result in results:
        inside, grey = result.image(names.BRAIN_MASK), result.image(names.tissue_map("GM")).data
        file = result.scan.path(result.bids / "derivatives/dlmuse", "dseg.nii.gz")
        labels = resample(load_image(file), inside.grid, mode="nearest").data.astype(int)
        sizes.append(np.bincount(labels.ravel(), minlength=256) * inside.grid.voxel_ml)
        lost.append(np.bincount(labels[inside.data == 0], minlength=256) * inside.grid.voxel_ml)
        grey_outside.append(grey[labels == 0].sum() * inside.grid.voxel_ml)
    sizes, lost, volumes = np.array(sizes), np.array(lost), list(map(by_region, results))

    def outside(labels):
        return 100 * lost[:, labels].sum(1) / sizes[:, labels].sum(1)

    for name, labels in (("entorhinal cortex", [116, 117]), ("temporal pole", [202, 203])):
        yield (
            f"{name} outside the mask, mean (worst)",
            f"{outside(labels).mean():.1f}% ({outside(labels).max():.1f}%)",
        )
    yield (
        "GM outside DLMUSE's brain, mean (worst)",
        f"{np.mean(grey_outside):.1f} ml ({max(grey_outside):.1f})",
    )
    has_two_sides = np.abs(np.log2(sizes[:, 47] / sizes[:, 48])) < 1
    confused = [result.scan.name for result in itertools.compress(results, ~has_two_sides)]
    yield "left out below, as DLMUSE confused the two sides", ", ".join(confused)
    sizes, lost = sizes[has_two_sides], lost[has_two_sides]
    results, volumes = (list(itertools.compress(part, has_two_sides)) for part in (results, volumes))
    rows = []
    for region, side in itertools.product(DLMUSE, OTHER_SIDE):
        labels, ours = their_labels(side, region), np.array([our_ml(v, side, region) for v in volumes])
        theirs = sizes[:, labels].sum(1)
        off = 100 * np.abs(ours / theirs / np.median(ours / theirs) - 1)
        rows.append(
            {
                "region": f"{side} {region}",
                "r": np.corrcoef(ours, theirs)[0, 1],
                "worst_percent": off.max(),
                "worst_head": results[off.argmax()].scan.name,
                "outside_percent": outside(labels).mean(),
                "most_outside_percent": outside(labels).max(),
            }
        )
    write_tsv(out / "against_dlmuse.tsv", rows)
    most = max(rows, key=lambda row: row["most_outside_percent"])
    yield "the most of any region outside the mask", f"{most['most_outside_percent']:.0f}%, {most['region']}"
    yield "against DLMUSE: median region, r", f"{np.median([row['r'] for row in rows]):.2f}"
    chosen = [row for row in rows if row["region"].endswith(("Hippocampus", "Entorhinal", "Amygdala"))]
    for row in (*chosen, min(rows, key=lambda row: row["r"])):
        worst = f"{row['worst_percent']:.0f}% in {row['worst_head']}"
        yield f"{row['region']}: r; worst head, from the median ratio", f"{row['r']:.2f}; {worst}"


def score_against_freesurfer(out, engine):
    results, _ = run(REAL_DATA / "oasis1-heads", out / "oasis1-heads", engine)
    table = read_tsv(REAL_DATA / "oasis1-heads/derivatives/freesurfer/volumes.tsv")
    people = {row["participant_id"]: row for row in table}
    results = [result for result in results if result.scan.participant_id in people]
    for region, side in itertools.product(("Hippocampus", "Amygdala", "Entorhinal"), OTHER_SIDE):
        name = f"{side} {region}"
        ratios = [
            by_region(result)[name] / float(people[result.scan.participant_id][f"{measure_name(name)}_ml"])
            for result in results
        ]
        yield f"{name} over FreeSurfer's, least to most", f"{min(ratios):.2f} to {max(ratios):.2f}"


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


def summarised(label, pairs, file, mirrored=False):
    apart = differences(pairs, mirrored)
    rows = [
        {
            "region": name,
            "mean_percent": np.nanmean(values),
            "worst_percent": np.nanmax(values),
            "worst_head": pairs[np.nanargmax(values)][0].scan.name,
        }
        for name, values in apart.items()
    ]
    write_tsv(file, rows)
    for region in ("Hippocampus", "Entorhinal", "Amygdala"):
        values = [apart[f"{side} {region}"] for side in OTHER_SIDE]
        yield f"{label}: one {region}, mean (worst)", f"{np.nanmean(values):.1f}% ({np.nanmax(values):.1f}%)"
    yield f"{label}: median region", f"{np.median([row['mean_percent'] for row in rows]):.1f}%"
    worst = max(rows, key=lambda row: row["worst_percent"])
    yield (
        f"{label}: worst of all",
        f"{worst['worst_percent']:.0f}%, {worst['region']} of {worst['worst_head']}",
    )


def rescans(out, engine):
    results, _ = run(REAL_DATA / "oasis1-heads", out / "oasis1-heads", engine)
    return list(zip(results[::2], results[1::2], strict=True))


def score_repeats(out, engine):
    pairs = rescans(out, engine)
    yield from summarised("rescans", pairs, out / "rescans.tsv")
    heads = [*itertools.chain(*pairs), *run(REAL_DATA / "ixi", out / "ixi", engine)[0][::14]]
    mirrors = run_made(
        lambda: {r.scan.name: faults.mirrored(raw_head(r)) for r in heads}, out, "mirrored", engine
    )
    pairs = [(result, mirrors[result.scan.name]) for result in heads]
    yield from summarised("mirror images", pairs, out / "mirrored.tsv", mirrored=True)


def both_ways(network, volume, device):
    mirrored = brain_probability(network, volume[::-1], device)[::-1]
    return (brain_probability(network, volume, device) + mirrored) / 2


SLOW_FORMS = {
    "the mask from the mirror image too": lambda: mock.patch.object(
        mask.deepbet, "brain_probability", both_ways
    ),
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


def score_shortcuts(out, engine):
    """Each shortcut for speed against its slow form, beside the difference between rescans."""
    pairs = rescans(out, engine)
    by_rescans = {name: np.nanmean(values) for name, values in differences(pairs).items()}
    old = [first for first, _ in pairs if first.scan.participant_id in ("sub-0019", "sub-0179", "sub-0339")]
    fine = [r for r in run(REAL_DATA / "heads", out / "heads", engine)[0] if r.scan == Scan("sub-forrest")]
    for number, (label, slow_form) in enumerate(SLOW_FORMS.items()):
        heads, folder = fine if "0.7 mm" in label else old, out / f"slow-{number}"
        bids = out / f"slow-{number}-input"
        if not bids.exists():
            make_dataset(bids, {r.scan.name: r.scan.path(r.bids, "T1w.nii.gz").read_bytes() for r in heads})
        with slow_form():
            done = adflow_here(bids, folder, "participant", "--model", "none", "--norms", "none")
        assert done.returncode == 0, done.stdout + done.stderr
        apart = differences([(result, Result(bids, folder, result.scan)) for result in heads])
        moved = {name: np.nanmean(values) for name, values in apart.items() if name in by_rescans}
        worst, more = max(moved, key=moved.get), sum(moved[name] > by_rescans[name] for name in moved)
        hippocampus = max(moved[f"{side} Hippocampus"] for side in OTHER_SIDE)
        yield (
            f"{label}: median region; hippocampus; worst (its rescans); regions beyond their rescans",
            f"{np.median(list(moved.values())):.2f}%; {hippocampus:.2f}%; "
            f"{moved[worst]:.1f}%, {worst} ({by_rescans[worst]:.1f}%); {more} of {len(moved)}",
        )
