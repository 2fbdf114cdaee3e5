"""Score the bundled norms on the real scans in ADFLOW_TEST_DATA, and print their tables.

    python -m tests.benchmarks.norms OUT_DIR

Scans are processed into OUT_DIR/fast/<dataset>, as by the accuracy benchmark, so finished ones are reused.
"""

import itertools
import runpy
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from adflow.bids.names import QC, scans_with
from adflow.stats.norms.controls import find_controls, study_norms
from adflow.stats.norms.file import BUNDLED, read_norms, resolve_norms, write_norms
from adflow.stats.norms.fit import Control, fit_norms, measure_voxel_effect
from adflow.stats.norms.measures import LOGIT, MEASURES
from adflow.stats.norms.outliers import outlying_controls
from adflow.stats.norms.people import person_in, with_head
from adflow.stats.norms.scores import score_scan
from adflow.study.labels import read_row
from adflow.study.ratings import read_result
from tests.benchmarks import voxel_size
from tests.datasets import REAL_DATA, REPOSITORY
from tests.stats.healthy import Folder, compare, invent

BUILD = runpy.run_path(str(REPOSITORY / ".ci/build_norms.py"))
FOLDS = 10
HEALTHY = ("sub-aomic", "sub-0012", "sub-0019")
"""The whole heads that are known to be healthy, and have an age."""
ILL = ("sub-0179", "sub-0339", "sub-0352")


def people(out, dataset):
    """Every usable scan, in the order of their names."""
    folder = out / "fast" / dataset
    results = [read_result(folder, scan) for scan in scans_with(folder, QC)]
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


def number(value, style):
    return "withheld" if np.isnan(value) else format(value, style.replace(".", "z.")).replace("-", "−")


def print_measures(norms, validated, errors, healthy_z):
    print("| Measure | Mean z | SD | r with age | At 2 mm | Error left | Healthy 1 mm heads | `malc` |")
    print("|---|---|---|---|---|---|---|---|")
    for index, measure in enumerate(MEASURES.values()):
        if measure.side:
            continue
        effect = norms.voxel_correction.effects[measure.name]
        change = f"{effect.mean:+.2f} (logit)" if measure.scale is LOGIT else f"{effect.mean:+.1f} points"
        change = f"{np.expm1(effect.mean):+.1%}" if measure.unit == "ml" else change
        cells = [
            number(row[index], style) for row, style in zip(validated, ("+.2f", ".2f", "+.2f"), strict=False)
        ]
        cells += [change.replace("-", "−"), number(np.sqrt(np.mean(errors[:, index] ** 2)), ".2f")]
        cells += [number(z[:, index].mean(), "+.1f") for z in healthy_z]
        print(f"| `{measure.name}`{' †' if measure.depends_on_contrast else ''} | {' | '.join(cells)} |")


def hippocampus(norms, control, **changes):
    found = comparisons(norms, control, **changes)["hippocampus"]
    return found.percentile if found else np.nan


def listed(values, style=".1f"):
    return ", ".join(number(value, style) for value in values) or "no result"


def checks(norms, validated, heads, malc, pairs):
    mean, sd, r, z = validated
    yield f"all {len(MEASURES)} measures: largest mean z, either sign", "0.2", f"{np.abs(mean).max():.2f}"
    yield "their SDs", "0.85 to 1.2", f"{sd.min():.2f} to {sd.max():.2f}"
    yield "their largest r with age, either sign", "0.15", f"{np.abs(r).max():.2f}"
    yield "their share outside the 5th to 95th percentiles", "10%", f"{np.mean(np.abs(z) > 1.645):.1%}"
    withheld = [
        f"`{name}`" for name, effect in norms.voxel_correction.effects.items() if not effect.corrected
    ]
    yield "withheld from scans finer than 2 mm", "", ", ".join(withheld) or "none"
    contrasts = [control.person.contrast for control in heads]
    limits = "{} to {}".format(*norms.reference.contrast)
    yield (
        f"`gm_wm_ratio` of the 1 mm heads; the norms take {limits}",
        "",
        f"{min(contrasts):.2f} to {max(contrasts):.2f}",
    )
    for name, target in (*((n, "2 to 98") for n in HEALTHY), ("sub-0179", "under 5")):
        scans = [control for control in heads if control.result.scan.participant_id == name]
        found = [hippocampus(without(norms, pairs, control), control) for control in scans]
        yield f"hippocampal percentile of `{name}`", target, listed(found)
    for control in (control for control in heads if control.person.age is None):
        found = [hippocampus(without(norms, pairs, control), control, age=age) for age in (20, 50)]
        yield f"of `{control.result.scan.name}`, age and sex unknown: if 20, if 50", "", listed(found)
    found = np.array([hippocampus(norms, control) for control in malc])
    inside = f"{((found > 2) & (found < 98)).sum()} of {len(found)}"
    yield "of `malc`", "2 to 98", f"{inside}, from {listed([found.min()])} to {listed([found.max()])}"


def print_other_scanners(norms, pairs, healthy, patients):
    """Stripped scans have no intracranial volume, so they are compared without it."""
    print("\n| Measure | Healthy people | Mean z | SD | Range | Patients' z |\n|---|---|---|---|---|---|")
    found = [[comparisons(without(norms, pairs, c), c) for c in group] for group in (healthy, patients)]
    for name in (
        "hippocampus",
        "amygdala",
        "entorhinal",
        "brain",
        "lateral_ventricle",
        "hippocampal_occupancy",
    ):
        z, ill = ([person[name].z for person in group if person[name]] for group in found)
        if len(z) > 1:
            spread = (
                f"{number(np.mean(z), '+.2f')} | {np.std(z, ddof=1):.2f} | {listed([min(z), max(z)], '+.1f')}"
            )
            print(f"| `{name}` | {len(z)} | {spread} | {listed(ill, '+.1f')} |")


def own_norms(norms, controls, samples=50):
    """With 20 controls: the SD of their z with and without themselves, and how often one is outlying."""
    random, alone, flattered, outlying = np.random.default_rng(0), [], [], 0
    for _ in range(samples):
        chosen = [controls[index] for index in random.permutation(len(controls))[:20]]
        own = refit(norms, chosen, age_step=5)
        unknowing = own.model_copy(
            update={"reference": own.reference.model_copy(update={"digests": frozenset()})}
        )
        alone += [z_scores(own, control) for control in chosen]
        flattered += [z_scores(unknowing, control) for control in chosen]
        outlying += len(outlying_controls(chosen, MEASURES))
    yield (
        "SD of 20 controls' z in their own norms; if not left out",
        "1",
        listed([np.nanstd(alone), np.nanstd(flattered)], ".2f"),
    )
    yield "of those, called outlying", "", f"{outlying} of {20 * samples}"


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def fit(study, file):
    write_norms(file, study_norms(study.out, study.bids, name="ours", site="site"))


def apply(study, file):
    for scan in scans_with(study.out, QC):
        compare(study.bids, study.out, scan, file, file.parent)


def speed_rows(people=100):
    """For the speed benchmark: invented people, and ten times as many."""
    sizes = (people, 10 * people)
    with tempfile.TemporaryDirectory() as folder:
        studies = [Folder(Path(folder, str(size))).add_people(invent(size, sites="AB")) for size in sizes]
        for name, work in (("fitting norms", fit), ("every scan's z-scores", apply)):
            few, many = (cpu_seconds(partial(work, study, Path(folder, "ours.json"))) for study in studies)
            yield {
                "Work": name,
                "People": f"{sizes[0]:,} and {sizes[1]:,}",
                "CPU-seconds": f"{few:.2f} and {many:.2f}",
                "Ratio": f"{many / few:.1f}",
            }


def main():
    arguments = voxel_size.parse_arguments(__doc__)
    out, norms = arguments.out_dir, read_norms(resolve_norms(BUNDLED))
    if not arguments.as_they_are:
        voxel_size.process_datasets(out, "ixi", "heads", "oasis1-heads", "malc")
        voxel_size.process_reduced(out, "averaged")
    voxel_size.process_reduced(out, "picked")
    controls, pairs = find_controls(out / "fast/ixi", REAL_DATA / "ixi"), voxel_size.pairs(out, "picked")
    oasis = BUILD["healthy_oasis"]()
    if BUILD["fit_bundled"](controls, pairs, oasis) != norms:
        print("The bundled norms were not fitted on these results. Run .ci/build_norms.py first.\n")
    heads = people(out, "heads") + people(out, "oasis1-heads")
    known = {control.result.scan: control for control in heads}
    malc = list({c.result.scan.participant_id: c for c in people(out, "malc")[::-1]}.values())[::-1]
    healthy = [
        c for scan, c in known.items() if scan in voxel_size.FINE_HEADS and scan.participant_id in HEALTHY
    ]
    healthy_z = [
        np.array([z_scores(without(norms, pairs, c), c, contrast=None) for c in group])
        for group in (healthy, malc)
    ]
    validated = cross_validate(controls, pairs, oasis)
    print(f"Method revision {norms.revision}; {norms.description} Heads at both sizes: {len(pairs)}.\n")
    print_measures(norms, validated, voxel_errors(norms, pairs, pairs, known), healthy_z)
    patients = [
        c for scan, c in known.items() if scan in voxel_size.FINE_HEADS and scan.participant_id in ILL
    ]
    print_other_scanners(norms, pairs, [*healthy, *malc], patients)
    print("\n| Check | Target | Measured |\n|---|---|---|")
    for row in (*checks(norms, validated, heads, malc, pairs), *own_norms(norms, controls)):
        print(f"| {' | '.join(row)} |")
    averaged = voxel_size.pairs(out, "averaged")
    shifts = voxel_errors(norms, pairs, averaged, known).reshape(-1, len(MEASURES))[:, 0]
    shifted = listed(shifts, "+.1f")
    print(f"| shift in hippocampal z if the heads are averaged to 2 mm | | {shifted} |")
    solved = f"{controls_recovered(norms, controls)} of {len(controls)}"
    print(f"| people whose group can be solved for, given norms of 30 of them | | {solved} |")


if __name__ == "__main__":
    main()
