"""Score engines on the real scans in ADFLOW_TEST_DATA, and print the figures of docs/validation.md.

    python -m tests.benchmarks.accuracy OUT_DIR [--engines fast ants spm] [--parts malc phantom ixi ...]

Scans are processed by the ``adflow`` command, so a second run resumes. Only its derivatives are scored.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from scipy.stats import pearsonr

from adflow.anatomy.conform import conform
from adflow.bids import names
from adflow.engines.registry import ENGINES
from adflow.imaging.image import load_image
from adflow.imaging.resample import resample
from tests import planted
from tests.benchmarks import raw_heads, thickness
from tests.benchmarks.old_heads import score_coarse, score_lesions, score_old_heads, score_turned
from tests.benchmarks.regions import score_regions
from tests.benchmarks.runs import manual, participants, run
from tests.datasets import REAL_DATA, make_dataset
from tests.scoring import apply_with_ants, dice, field_jacobians, on_grid_of, region_ml

RIGHT, LEFT, VENTRICLES = 48, 99, (41, 92, 5, 56)
MANUAL_RIGHT, MANUAL_LEFT = 47, 48


def score_malc(out, engine):
    results, total = run(REAL_DATA / "malc", out / "malc", engine)
    assert len(results) == total, "every malc scan is needed"
    ages = participants("malc")
    old = np.array([float(ages[result.scan.participant_id]["age"]) > 60 for result in results])
    first = np.array([result.scan.session_id == "ses-1" for result in results])
    space = ENGINES[engine].space
    yield from score_overlap(list(itertools.compress(results, first)), old[first], space)
    native = np.array([score_native(result) for result in results])
    for label, columns in (("GM", [0]), ("WM", [1]), ("hippocampus", [2, 3])):
        yield (
            f"malc: native {label}, Dice",
            f"{native[:, columns].mean():.3f} ({native[old][:, columns].mean():.3f})",
        )
    yield "malc: native hippocampus, worst scan", f"{native[:, 2:].mean(1).min():.3f}"
    rescans = [(results[index - 1], results[index]) for index in np.flatnonzero(~first)]
    for label, volume in (
        ("GM", lambda r: float(r.qc["gm_ml"])),
        ("hippocampal", lambda r: region_ml(r, RIGHT, LEFT)),
    ):
        change = [2 * abs(volume(a) - volume(b)) / (volume(a) + volume(b)) for a, b in rescans]
        yield f"malc rescans: difference in {label} volume", f"{np.mean(change):.1%}"


def score_overlap(results, old, space):
    """Dice between people's manual labels in template space. A pair is old if either person is."""
    warped, folded = [], 0
    for result in results:
        transform = result.path(names.transform("T1w", space))
        reference = result.path(names.in_space(space, names.PREPROC_T1W))
        labels = apply_with_ants(manual(result, "regions"), reference, transform, "nearestNeighbor")
        warped.append(labels.astype(np.uint8).ravel())
        folded += int((field_jacobians(transform) <= 0).sum())
    sizes = [np.bincount(labels, minlength=256) for labels in warped]
    scores, old_pair = [], []
    for a, b in itertools.combinations(range(len(results)), 2):
        shared = np.bincount(warped[a][warped[a] == warped[b]], minlength=256)
        overlap = 2 * shared / np.maximum(sizes[a] + sizes[b], 1)
        large = np.minimum(sizes[a], sizes[b]) >= 100
        scores.append([overlap[1:][large[1:]].mean(), overlap[[MANUAL_RIGHT, MANUAL_LEFT]].mean()])
        old_pair.append(old[a] or old[b])
    for label, column in zip(("all labels", "hippocampus"), np.array(scores).T, strict=True):
        yield f"malc: {label} in template space, Dice", f"{column.mean():.3f} ({column[old_pair].mean():.3f})"
    yield "malc: folded voxels", str(folded)


def score_native(result):
    grid = result.path(names.BRAIN_MASK)
    tissues, regions = (on_grid_of(manual(result, kind), grid) for kind in ("tissues", "regions"))
    ours = result.image(names.REGIONS).data
    return [
        dice(result.image(names.tissue_map("GM")).data > 0.5, tissues == 2),
        dice(result.image(names.tissue_map("WM")).data > 0.5, tissues == 3),
        dice(ours == RIGHT, regions == MANUAL_RIGHT),
        dice(ours == LEFT, regions == MANUAL_LEFT),
    ]


def score_phantom(out, engine):
    results, _ = run(REAL_DATA / "phantom", out / "phantom", engine)
    for result, tissue in itertools.product(results, ("GM", "WM")):
        ending = names.tissue_map(tissue)
        truth = on_grid_of(result.scan.path(result.bids / "derivatives/truth", ending), result.path(ending))
        yield f"phantom: {tissue}, Dice", f"{dice(result.image(ending).data > 0.5, truth > 0.5):.3f}"


def score_ixi(out, engine):
    results, total = run(REAL_DATA / "ixi", out / "ixi", engine)
    results = [result for result in results if result.qc["verdict"] != "fail"]
    yield "ixi: scans that fail", f"{total - len(results)} of {total}"
    people = participants("ixi")
    ages = [float(people[result.scan.participant_id]["age"]) for result in results]
    icv = np.array([float(result.qc["icv_ml"]) for result in results])
    for label, values in (
        ("GM fraction", [float(result.qc["gm_ml"]) for result in results] / icv),
        ("ventricle fraction", [region_ml(result, *VENTRICLES) for result in results] / icv),
        ("intracranial volume", icv),
    ):
        r, p = pearsonr(ages, values)
        yield f"ixi: {label} against age, r", f"{r:+.2f} (p = {p:.1g})"


def score_planted(out, engine):
    """Atrophy planted in the two 1 mm heads, within FreeSurfer's outlines of brain and hippocampus."""
    heads, images = ("sub-aomic", "sub-ecog"), {}
    for name in heads:
        head, _ = conform(REAL_DATA / f"heads/{name}/anat/{name}_T1w.nii.gz")
        aseg = load_image(
            REAL_DATA / f"heads/derivatives/freesurfer/{name}/anat/{name}_desc-aseg_dseg.nii.gz"
        )
        labels = resample(aseg, head.grid, mode="nearest").data
        left = planted.enclosing_ellipsoid(head.with_data(labels == 17))
        images[f"{name}_acq-plain"] = head
        images[f"{name}_acq-left"] = planted.shrink(head, *left, 0.85)
        images[f"{name}_acq-brain"] = planted.atrophy_in_skull(head, head.with_data(labels > 0), 0.9)
    results, _ = run(make_dataset(out / "planted-input", images), out / "planted", engine)
    by_name = {result.scan.name: result for result in results}
    for label, planting, measure in (
        ("left hippocampus shrunk 15%: its change", "left", lambda r: region_ml(r, LEFT)),
        ("left hippocampus shrunk 15%: the right's change", "left", lambda r: region_ml(r, RIGHT)),
        (
            "brain shrunk 10%: change in GM and WM",
            "brain",
            lambda r: float(r.qc["gm_ml"]) + float(r.qc["wm_ml"]),
        ),
        ("brain shrunk 10%: change in intracranial volume", "brain", lambda r: float(r.qc["icv_ml"])),
    ):
        changes = [
            measure(by_name[f"{n}_acq-{planting}"]) / measure(by_name[f"{n}_acq-plain"]) - 1 for n in heads
        ]
        yield label, ", ".join(f"{change:+.1%}" for change in changes)


PARTS = {
    "dlmuse": raw_heads.score_against_dlmuse,
    "freesurfer": raw_heads.score_against_freesurfer,
    "repeats": raw_heads.score_repeats,
    "shortcuts": raw_heads.score_shortcuts,
    "cortex": thickness.score_phantoms,
    "thickness": thickness.score_real,
    "mirrored": thickness.score_mirrored,
    "thinning": thickness.score_thinning,
    "voxels": thickness.score_voxel_sizes,
    "malc": score_malc,
    "phantom": score_phantom,
    "ixi": score_ixi,
    "planted": score_planted,
    "regions": score_regions,
    "old": score_old_heads,
    "lesions": score_lesions,
    "turned": score_turned,
    "coarse": score_coarse,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=["fast", "ants"])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    table = {}
    for engine, part in itertools.product(arguments.engines, arguments.parts):
        for measure, value in PARTS[part](arguments.out_dir / engine, engine):
            print(f"{engine}: {measure}: {value}", flush=True)
            table.setdefault(measure, {})[engine] = value
    print(f"| Measure | {' | '.join(arguments.engines)} |\n|---|{'---|' * len(arguments.engines)}")
    for measure, values in table.items():
        print(f"| {measure} | {' | '.join(values.get(engine, '') for engine in arguments.engines)} |")


if __name__ == "__main__":
    main()
