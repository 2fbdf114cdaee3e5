"""Plant artefacts and lesions in real heads, run the command, and score its quality verdicts.

    python -m tests.benchmarks.quality OUT_DIR [--parts artefacts findings...] [--heads sub-IXI448...]

It resumes in OUT_DIR. The part ``good`` reuses the results of ``tests.benchmarks.accuracy`` if both have one
OUT_DIR.
"""

import argparse
import re
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from adflow.anatomy.conform import conform
from adflow.bids import names
from tests import faults
from tests.benchmarks.runs import run
from tests.datasets import REAL_DATA, make_dataset
from tests.scoring import region_ml, volume_ml

HEADS = ("sub-IXI448", "sub-0339_run-1", "sub-IXI104")
"""No limit was set on these."""
HIPPOCAMPI = (48, 99)
FINDINGS = {
    "hydrocephalus": (faults.with_hydrocephalus, "warn", "the lateral ventricles"),
    "cavity": (faults.with_cavity, "warn", "there may be a cavity[^;]* left"),
    "mass": (partial(faults.with_mass, level=0.6), "warn", "there may be a mass[^;]* right"),
    "subdural": (faults.with_subdural, "warn", "the brain lies far from the skull[^;]* left"),
    "gap": (partial(faults.with_slices, axis=1, dropped=6), "fail", "slices are missing[^;]* coronal"),
    "repeat": (partial(faults.with_slices, axis=2, repeated=1), "warn", "slices are missing[^;]* axial"),
    "blank": (partial(faults.with_slices, axis=0, blank=1), "warn", "one sagittal slice is missing"),
    "atrophy": (faults.atrophied, "pass", "$"),
}
"""How each is planted, its right verdict, and how the first reason must begin."""


def artefacts(index):
    """Each head gets other strengths, and other moves along another axis."""
    stronger = 1.2 ** (index % 3)
    shaken = partial(faults.shaken, axis=index % 3, seed=index)
    return {
        "motion1": partial(shaken, size=1 * stronger),
        "motion2": partial(shaken, size=2.5 * stronger),
        "motionSlight": partial(faults.shaken_and_noisy, size=0.9 * stronger, axis=index % 3, seed=index),
        "motionStripped": partial(faults.shaken_and_stripped, size=2 * stronger, axis=index % 3, seed=index),
        "noise1": partial(faults.noisy, share=0.07 * stronger),
        "noise2": partial(faults.noisy, share=0.14 * stronger),
        "saturation1": partial(faults.saturated, share=0.025 * stronger),
        "saturation2": partial(faults.saturated, share=0.15 * stronger),
    }


def read_head(scan):
    return conform(next(REAL_DATA.glob(f"*/sub-*/anat/{scan}_T1w.nii.gz")))[0]


def process(out, scan, part, images):
    folder = out / "quality" / scan
    results, _ = run(make_dataset(folder / part, images), folder / f"{part}-out", "fast")
    return {result.scan.name.removeprefix("sub-"): result for result in results}


def clean_result(out, scan):
    return process(out, scan, "clean", {"sub-clean": read_head(scan)})["clean"]


def planted(out, scan, plants):
    """The clean scan's result, and each planted one's by its name."""
    head, clean = read_head(scan), clean_result(out, scan)
    brain = head.with_data(head.data.clip(min=1) * clean.image(names.BRAIN_MASK).data)
    images = {f"sub-{name}": plant(head, brain) for name, plant in plants.items()}
    return clean, process(out, scan, next(iter(plants)), images)


def volumes(result):
    return np.array([float(result.qc["gm_ml"]), region_ml(result, *HIPPOCAMPI)])


def score_artefacts(out, heads):
    print("| Head | Artefact | GM | Hippocampus | Verdict | First reason |\n|---|---|---|---|---|---|")
    counts = {"5% or more": Counter(), "2.5% to 5%": Counter(), "under 2.5%": Counter()}
    for index, scan in enumerate(heads):
        clean, results = planted(out, scan, artefacts(index))
        for name, result in results.items():
            changes = volumes(result) / volumes(clean) - 1
            size, verdict = np.abs(changes).max(), result.qc["verdict"]
            list(counts.values())[int(size < 0.05) + int(size < 0.025)][verdict] += 1
            row(scan, name, *(f"{change:+.1%}" for change in changes), verdict, first_reason(result))
    print("\n| Larger change | Fail | Warn | Pass |\n|---|---|---|---|")
    for size, count in counts.items():
        row(size, count["fail"], count["warn"], count["pass"])


def score_findings(out, heads):
    print("| Head | Finding | Verdict | First reason | Right |\n|---|---|---|---|---|")
    for scan in heads:
        _, results = planted(out, scan, {name: plant for name, (plant, *_) in FINDINGS.items()})
        for name, (_, verdict, reason) in FINDINGS.items():
            qc = results[name].qc
            right = qc["verdict"] == verdict and re.match(reason, first_reason(results[name]))
            row(scan, name, qc["verdict"], first_reason(results[name]), "yes" if right else "NO")


def score_lesions(out, heads):
    print("| Head | Lesions found, ml | Planted, ml | Of these, found | Found in all, ml |")
    print("|---|---|---|---|---|")
    for scan in heads:
        clean = clean_result(out, scan)
        places = faults.lesion_places(clean.image(names.tissue_map("WM")))
        head = faults.with_lesions(read_head(scan), places)
        (result,) = process(out, scan, "lesions", {"sub-lesions": head}).values()
        before, after = (volume_ml(each.image(names.LESIONS)) for each in (clean, result))
        share, size = result.image(names.LESIONS).data[places].mean(), places.sum() * head.grid.voxel_ml
        row(scan, f"{before:.2f}", f"{size:.2f}", f"{share:.0%}", f"{after:.2f}")


def score_good(out, heads):
    print("| Dataset | Scans | Pass | Others |\n|---|---|---|---|")
    for dataset in ("oasis1-heads", "malc", "ixi", "heads", "lesions", "phantom"):
        results, total = run(REAL_DATA / dataset, out / "fast" / dataset, "fast")
        others = [result for result in results if result.qc["verdict"] != "pass"]
        causes = "; ".join(f"{result.scan.name}: {first_reason(result)}" for result in others)
        row(dataset, total, len(results) - len(others), causes)


def first_reason(result):
    return "" if result.qc["verdict"] == "pass" else result.qc["reasons"].partition(";")[0]


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


PARTS = {
    "artefacts": score_artefacts,
    "findings": score_findings,
    "lesions": score_lesions,
    "good": score_good,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--heads", nargs="+", default=HEADS, help="the names of scans without a session")
    given = parser.parse_args()
    for part in given.parts:
        PARTS[part](given.out_dir, given.heads)
        print()


if __name__ == "__main__":
    main()
