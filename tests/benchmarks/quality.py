"""The verdicts of quality control on sound scans, and on artefacts and findings planted in them."""

import re
from collections import Counter
from functools import partial

import numpy as np

from adflow.anatomy.quality.checks import CHECKS
from adflow.anatomy.quality.evidence import Evidence
from adflow.anatomy.quality.slices import missing_slices
from adflow.bids import names
from tests import faults
from tests.benchmarks.runs import (
    HIPPOCAMPI,
    column,
    one,
    percent_change,
    raw_head,
    real,
    verdict,
    with_faults,
)
from tests.benchmarks.tables import NO_TARGET, at_least, at_most, count, figure, scored, stated
from tests.scoring import region_ml

HEADS = (("ixi", "sub-IXI448"), ("oasis1-heads", "sub-0339_run-1"), ("ixi", "sub-IXI104"))
"""No limit was set on these."""
VERDICTS = ("pass", "warn", "fail")
FINDINGS = {
    "hydrocephalus": (faults.with_hydrocephalus, "warn", "the lateral ventricles"),
    "cavity": (faults.with_cavity, "warn", "there may be a cavity[^;]* left"),
    "mass": (partial(faults.with_mass, level=0.6), "warn", "there may be a mass[^;]* right"),
    "subdural": (faults.with_subdural, "warn", "the brain lies far from the skull[^;]* left"),
    "atrophy": (faults.atrophied, "pass", "$"),
}
"""How each is planted, its right verdict, and how the first reason must begin."""
SLICE_FAULTS = {
    "one dropped": ("dropped", 1),
    "two dropped": ("dropped", 2),
    "six dropped": ("dropped", 6),
    "six dropped around the midline": ("dropped", 6),
    "one repeated": ("repeated", 1),
    "three repeated": ("repeated", 3),
    "two blank": ("blank", 2),
}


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


def first_reason(result):
    return "" if verdict(result) == "pass" else result.qc["reasons"].partition(";")[0]


def verdict_rows(work):
    results = real(work, "oasis1-heads", "malc", "ixi", "heads", "lesions", "coil", "phantom")
    results = [result for result in results if result.scan.participant_id != "sub-thick"]
    verdicts = np.array(list(map(verdict, results)))
    yield stated("Real scans that fail", count(~np.isin(verdicts, ("pass", "warn")), at_most(0)), "none")
    warned = ", ".join(f"`{result.scan.name}`" for result in results if verdict(result) == "warn")
    yield scored("Real scans that warn", 100 * np.mean(verdicts == "warn"), ".1f", "%", at_most(5), warned)
    yield scored("Their largest `mask_cut_cm2`", np.nanmax(column(results, "mask_cut_cm2")), ".2f")
    yield scored("Their least `fine_detail`", np.nanmin(column(results, "fine_detail")), ".1f")
    plants = {name: plant for name, (plant, *_) in FINDINGS.items()}
    for name, result in with_faults(work, "findings", one(work, *HEADS[0]), plants).items():
        _, expected, reason = FINDINGS[name]
        found = verdict(result)
        if found != "pass":
            found += ", named" if re.match(reason, first_reason(result)) else ", misnamed"
        target = expected if expected == "pass" else f"{expected}, named"
        yield stated(f"Planted {name}", found if found == target else f"**{found}**", target)


def volumes(result):
    return [float(result.qc["gm_ml"]), region_ml(result, *HIPPOCAMPI)]


def artefact_rows(work):
    sizes, verdicts = [], []
    for index, head in enumerate(HEADS):
        clean = one(work, *head)
        for name, result in with_faults(work, "artefacts", clean, artefacts(index)).items():
            sizes.append(np.abs(percent_change(volumes(clean), volumes(result))).max())
            verdicts.append(verdict(result))
            print(f"{clean.scan.name}, {name}: {sizes[-1]:.1f}%, {verdicts[-1]}, {first_reason(result)}")
    bands = np.digitize(sizes, (2.5, 5))
    small, medium, large = (Counter(np.array(verdicts)[bands == band]) for band in range(3))
    for label, counts, targets, target in (
        ("5% or more", large, {"fail": at_least(0.9 * large.total())}, "90% fail"),
        ("2.5% to 5%", medium, {"pass": at_most(0)}, "at least a warning"),
        ("under 2.5%", small, {}, ""),
    ):
        cells = {v.title(): figure(counts[v], ".0f", target=targets.get(v, NO_TARGET)) for v in VERDICTS}
        yield {"Larger change in GM or the hippocampus": label, **cells, "Target": target}


def slice_verdicts(result, random):
    """Each fault once, within 35 mm of the centre along a random axis, under the sound mask."""
    (check,) = (check for check in CHECKS if check.measure == "missing_slices")
    head, brain = raw_head(result), result.image(names.BRAIN_MASK)
    for label, (fault, slices) in SLICE_FAULTS.items():
        axis, mm = random.integers(3), random.uniform(-35, 35)
        if "midline" in label:
            axis, mm = 0, -slices / 2 * head.grid.spacing[0]
        plant = partial(faults.with_slices, brain=brain, axis=axis, from_mm=mm, **{fault: slices})
        scan = Evidence(
            plant(head), False, brain if fault == "blank" else plant(brain), tissues=None, warp=None
        )
        yield label, check.verdict(missing_slices(scan))


def slice_rows(work):
    random = np.random.default_rng(0)
    fine = [*real(work, "oasis1-heads")[::2], *real(work, "malc")[::2], *real(work, "heads")[:2]]
    groups = {"About 1 mm: pass, warn, fail": fine, "2 mm (IXI)": real(work, "ixi")[::2]}
    counts = {
        name: Counter(found for result in results for found in slice_verdicts(result, random))
        for name, results in groups.items()
    }
    targets = (at_most(0), NO_TARGET, NO_TARGET)
    for label in SLICE_FAULTS:
        yield {"Slices": label} | {
            name: ", ".join(
                figure(own[label, v], ".0f", target=t) for v, t in zip(VERDICTS, targets, strict=True)
            )
            for name, own in counts.items()
        }


PARTS = {"verdicts": verdict_rows, "artefacts": artefact_rows, "slices": slice_rows}
