"""How often the group statistics find what is not there, and their power, on made-up arrays."""

import numpy as np
from scipy import stats

from adflow.stats.analysis.options import ALPHA
from tests.benchmarks.tables import Target, at_most, share
from tests.stats.simulations import Cohort, findings, rate_p, region_p, studies, uncorrected_p, voxel_p

NULLS = {
    "equal variances": Cohort(),
    "patients have 1.5 times the SD": Cohort(patients_sd=1.5),
    "twice the SD, in a fifth of the columns": Cohort(patients_sd=2, noisy_share=0.2),
    "15 against 68, with 1.5 times the SD": Cohort(15, patients_sd=1.5),
    "15 against 68, skewed noise": Cohort(15, skewed=True),
    "unbalanced sites, the small one twice as noisy": Cohort(16, sites="unbalanced"),
    "skewed noise and 1.5 times the SD": Cohort(patients_sd=1.5, skewed=True),
}
EFFECTS = (Cohort(41, effect=0.8), Cohort(20, effect=0.8), Cohort(20, effect=1), Cohort(20, effect=1.2))
PERMUTATIONS = 499
"""For power. The false findings are counted with 99, since they take ten times the tries."""
TRIES = 5000
ANY_FINDING, SINGLE_TEST = at_most(7), Target(4, 6.5)


def corrected_rows(work):
    for name, cohort in NULLS.items():
        yield {
            "Any finding": name,
            "200 voxels, `fdr`": share(findings(cohort, voxel_p, "fdr", TRIES).any(1), ANY_FINDING),
            "200 voxels, `fwe`": share(findings(cohort, voxel_p, "fwe", TRIES).any(1), ANY_FINDING),
            "5 regions, `fdr`": share(
                findings(cohort, region_p, "fdr", TRIES, columns=5).any(1), ANY_FINDING
            ),
        }


def uncorrected_rows(work):
    cases = {
        "rates: two visits 0.5 to 4 years apart": rate_p(TRIES, years=(0.5, 4)),
        "rates: three visits, and patients' rates vary twice as much": rate_p(TRIES, 3, (4, 4), 2),
        "rates: uneven visits and variable patients": rate_p(TRIES, years=(0.5, 4), patients_sd=2),
        "`--harmonize`, 30 sites of four": uncorrected_p(
            Cohort(60, 120, sites="small"), TRIES, harmonize="site"
        ),
        "patients have 1.5 times the SD": uncorrected_p(Cohort(patients_sd=1.5), TRIES),
        "15 against 68, skewed noise": uncorrected_p(Cohort(15, skewed=True), TRIES),
    }
    for name, p in cases.items():
        yield {"Case": name, "p under 0.05": share(p < ALPHA, SINGLE_TEST)}


def classical_findings(design, values, random):
    """With Student's t: by Benjamini and Hochberg's method, and by the largest t under permutation."""
    basis, (people, terms) = np.linalg.qr(design.matrix)[0], design.matrix.shape
    effect = design.contrasts[0].weights @ np.linalg.pinv(design.matrix)
    effect /= np.linalg.norm(effect)
    rest = values - basis @ (basis.T @ values) + np.outer(effect, effect @ values)
    orders = np.array([np.arange(people), *(random.permutation(people) for _ in range(PERMUTATIONS))])
    squares = (rest**2).sum(0) - ((basis.T[:, orders] @ rest) ** 2).sum(0)
    t = np.abs(effect[orders] @ rest) / np.sqrt(squares / (people - terms))
    fdr = stats.false_discovery_control(2 * stats.t.sf(t[0], people - terms))
    return fdr <= ALPHA, (t.max(1)[:, None] >= t[0]).mean(0) <= ALPHA


def power_rows(work):
    """Each try has 20 true effects, so a tenth as many tries serve."""
    for cohort in EFFECTS:
        random = np.random.default_rng(0)
        classical = np.array([classical_findings(*s, random) for s in studies(cohort, TRIES // 10, 200)])
        row = {"Case": f"{cohort.patients} patients of 83, an effect of {cohort.effect:g} SD"}
        for index, correction in enumerate(("fdr", "fwe")):
            ours = findings(cohort, voxel_p, correction, TRIES // 10, permutations=PERMUTATIONS)[
                :, :20
            ].mean()
            theirs = classical[:, index, :20].mean()
            row[f"`{correction}`"] = f"{ours:.1%} against {theirs:.1%}"
        yield row
    weighted, plain = (np.mean(rate_p(TRIES, years=(0.5, 4), effect=0.8, weighted=w) < ALPHA) for w in (1, 0))
    label = "one rate, visits 0.5 to 4 years apart: with against without weights"
    yield {"Case": label, "`fdr`": f"{weighted:.1%} against {plain:.1%}", "`fwe`": ""}


PARTS = {"false-findings": corrected_rows, "uncorrected": uncorrected_rows, "power": power_rows}
