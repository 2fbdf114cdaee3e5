"""The bundled norms: cross-validation, voxel size, other scanners, and what a study's own norms give away."""

import itertools
import runpy
import tempfile
import time
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from adflow.bids.names import QC, scans_with
from adflow.stats.norms.controls import find_controls, study_norms
from adflow.stats.norms.file import BUNDLED, read_norms, resolve_norms, write_norms
from adflow.stats.norms.fit import Control, fit_norms, measure_voxel_effect
from adflow.stats.norms.measures import LOGIT, MEASURES
from adflow.stats.norms.people import person_in, with_head
from adflow.stats.norms.scores import score_scan
from adflow.study.labels import read_row
from adflow.study.ratings import read_result
from tests.benchmarks import voxel_size
from tests.benchmarks.runs import real
from tests.benchmarks.tables import Target, at_most, figure, scored, span, stated, within
from tests.datasets import REAL_DATA, REPOSITORY
from tests.stats.healthy import Folder, compare, invent

BUILD = runpy.run_path(str(REPOSITORY / ".ci/build_norms.py"))
FOLDS = 10
HEALTHY = ("sub-aomic", "sub-0012", "sub-0019")
"""The whole heads that are known to be healthy, and have an age."""
ILL = ("sub-0179", "sub-0339", "sub-0352")
USUAL_SD = Target(0.85, 1.2)


@cache
def bundled():
    return read_norms(resolve_norms(BUNDLED))


def ixi_controls(work):
    real(work, "ixi")
    return find_controls(work / "ixi", REAL_DATA / "ixi")


def people(work, dataset):
    """Every usable scan, in the order of their names."""
    results = [read_result(r.out, r.scan) for r in real(work, dataset) if r.path(QC).exists()]
    return [
        Control(with_head(person_in(read_row(REAL_DATA / dataset, None, r.scan), None), r), r)
        for r in results
        if r.usable
    ]


def comparisons(norms, control, **changes):
    """As the report gives them: someone older than the norms is held against the oldest age."""
    scores = score_scan(norms, control.result, replace(control.person, **changes))
    return {score.measure.name: score.comparison for score in scores}


def z_scores(norms, control, **changes):
    return np.array([c.z if c else np.nan for c in comparisons(norms, control, **changes).values()])


def refit(norms, controls, age_step=1):
    return fit_norms(controls, name="refit", engine=norms.engine, revision=norms.revision, age_step=age_step)


def cross_validate(controls, pairs, oasis):
    folds = np.random.default_rng(0).permutation(len(controls)) % FOLDS
    fits = [
        BUILD["fit_bundled"](list(itertools.compress(controls, folds != k)), pairs, oasis)
        for k in range(FOLDS)
    ]
    z = np.array([z_scores(fits[fold], control) for control, fold in zip(controls, folds, strict=True)])
    ages = [control.person.age for control in controls]
    return z.mean(0), z.std(0, ddof=1), np.array([np.corrcoef(column, ages)[0, 1] for column in z.T]), z


def without(norms, pairs, control):
    """The norms with the size of each correction taken from the other people's heads."""
    others = [p for p in pairs if p[0].scan.participant_id != control.result.scan.participant_id]
    new, shipped = measure_voxel_effect(norms, others), norms.voxel_correction.effects
    effects = {n: e.model_copy(update={"corrected": shipped[n].corrected}) for n, e in new.effects.items()}
    return norms.model_copy(update={"voxel_correction": new.model_copy(update={"effects": effects})})


def voxel_errors(norms, all_pairs, pairs, known):
    """For each pair, z at 2 mm minus z at 1 mm. It hardly depends on age and sex, which two heads lack."""
    errors = []
    for fine, coarse in pairs:
        person = known[fine.scan].person
        person = replace(person, age=person.age or 40, sex=person.sex or "M", contrast=None)
        at_2mm = Control(replace(person, icv=coarse.measures["icv_ml"], voxel_mm=2), coarse)
        held_out = without(norms, all_pairs, at_2mm)
        errors.append(z_scores(held_out, at_2mm) - z_scores(held_out, Control(person, fine)))
    return np.array(errors)


def controls_recovered(norms, controls, chosen=30):
    """How many people's group can be solved for, from their tables, if some of them are the norms' controls.

    The controls' residuals sum to zero against every covariate, which is linear in who is a control.
    """
    is_control = np.random.default_rng(0).permutation(len(controls)) < chosen
    own = refit(norms, list(itertools.compress(controls, is_control)), age_step=5)
    volumes, equations = [m for m in MEASURES.values() if m.unit == "ml"], []
    for control in controls:
        person, found = control.person, comparisons(own, control)
        residuals = [np.log(m.read(control.result) / found[m.name].expected) for m in volumes]
        covariates = [1, person.age / 50 - 1, person.sex == "M", np.log(person.icv / 1400)]
        equations.append(np.outer(residuals, covariates).ravel())
    solution = np.abs(np.linalg.svd(np.array(equations).T)[2][-1])
    return int(((solution > solution.max() / 2) == is_control).sum())


def fine_heads(work):
    heads = people(work, "heads") + people(work, "oasis1-heads")
    return {control.result.scan: control for control in heads if control.result.scan in voxel_size.FINE_HEADS}


def other_scanners(work):
    """One scan a person: the healthy whole heads, MALC's stripped ones, and the patients."""
    heads = fine_heads(work).items()
    healthy, ill = ([c for scan, c in heads if scan.participant_id in group] for group in (HEALTHY, ILL))
    return healthy, [c for c in people(work, "malc") if c.result.scan.session_id == "ses-1"], ill


def own_norms_z(norms, controls, samples=50):
    """The z of 20 controls in norms that were fitted to them."""
    random = np.random.default_rng(0)
    for _ in range(samples):
        chosen = [controls[index] for index in random.permutation(len(controls))[:20]]
        own = refit(norms, chosen, age_step=5)
        yield from (z_scores(own, control) for control in chosen)


def check_rows(work):
    norms, controls, pairs = bundled(), ixi_controls(work), voxel_size.pairs(work)
    mean, sd, r, z = cross_validate(controls, pairs, BUILD["healthy_oasis"]())
    yield stated(
        f"Mean z of the {len(MEASURES)} measures", span(mean, "+.2f", "", within(0.2)), within(0.2).text()
    )
    yield stated("Their SDs", span(sd, ".2f", "", USUAL_SD), USUAL_SD.text())
    yield stated("Their r with age", span(r, "+.2f", "", within(0.15)), within(0.15).text())
    yield scored("Values outside the 5th to 95th percentiles", 100 * np.mean(np.abs(z) > 1.645), ".1f", "%")
    yield scored(
        "SD of 20 controls' z in their own norms", np.nanstd(list(own_norms_z(norms, controls))), ".2f"
    )
    healthy = other_scanners(work)[0]
    found = [comparisons(without(norms, pairs, c), c)["hippocampus"].percentile for c in healthy]
    yield scored("Hippocampal percentile of the healthy 1 mm heads", found, ".0f", "", Target(2, 98))
    shifts = voxel_errors(norms, pairs, voxel_size.pairs(work, "averaged"), fine_heads(work))[:, 0]
    yield stated("Shift in hippocampal z, if 2 mm voxels are averaged and not picked", span(shifts, "+.1f"))
    refitted = BUILD["fit_bundled"](controls, pairs, BUILD["healthy_oasis"]())
    differences = [z_scores(refitted, control) - z_scores(norms, control) for control in controls]
    label = "Largest difference in z between the bundled norms and a new fit"
    yield scored(label, np.nanmax(np.abs(differences)), ".2f")


def measure_rows(work):
    norms, pairs = bundled(), voxel_size.pairs(work)
    errors = np.sqrt(np.mean(voxel_errors(norms, pairs, pairs, fine_heads(work)) ** 2, 0))
    whole, stripped = (
        np.mean([z_scores(without(norms, pairs, c), c, contrast=None) for c in group], 0)
        for group in other_scanners(work)[:2]
    )
    for index, measure in enumerate(MEASURES.values()):
        if measure.side:
            continue
        effect = norms.voxel_correction.effects[measure.name].mean
        change = (
            figure(effect, "+.2f", " (logit)")
            if measure.scale is LOGIT
            else figure(effect, "+.1f", " points")
        )
        yield {
            "Measure": f"`{measure.name}`{' †' if measure.depends_on_contrast else ''}",
            "At 2 mm": figure(100 * np.expm1(effect), "+.1f", "%") if measure.unit == "ml" else change,
            "Error left": figure(errors[index], ".2f"),
            "Healthy 1 mm heads": figure(whole[index], "+.1f"),
            "MALC": figure(stripped[index], "+.1f"),
        }


def scanner_rows(work):
    """Stripped scans have no intracranial volume, so they are compared without it."""
    pairs, (whole, stripped, ill) = voxel_size.pairs(work), other_scanners(work)
    found = [
        [comparisons(without(bundled(), pairs, c), c) for c in group] for group in (whole + stripped, ill)
    ]
    for name in ("hippocampus", "entorhinal", "brain", "lateral_ventricle", "hippocampal_occupancy"):
        z, patients = ([person[name].z for person in group if person[name]] for group in found)
        yield {
            "Measure": f"`{name}`",
            "Healthy people": len(z),
            "Mean z": figure(np.mean(z), "+.2f"),
            "SD": figure(np.std(z, ddof=1), ".2f", target=at_most(USUAL_SD.high)),
            "Range": span(z, "+.1f"),
            "Patients' z": figure(patients, "+.1f"),
        }


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def fit(study, file):
    write_norms(file, study_norms(study.out, study.bids, name="ours", site="site"))


def apply(study, file):
    for scan in scans_with(study.out, QC):
        compare(study.bids, study.out, scan, file, file.parent)


def costs(sizes=(100, 1000)):
    """For invented people: the work, its sizes, and the CPU-seconds of each."""
    with tempfile.TemporaryDirectory() as folder:
        studies = [Folder(Path(folder, str(size))).add_people(invent(size, sites="AB")) for size in sizes]
        for name, work in (("Fitting norms", fit), ("Their z-scores", apply)):
            yield name, sizes, [cpu_seconds(partial(work, s, Path(folder, "ours.json"))) for s in studies]


PARTS = {"norms": check_rows, "norms-voxels": measure_rows, "norms-scanners": scanner_rows}
