"""Measure how often the group statistics find what is not there, and their power, on made-up arrays.

python -m tests.benchmarks.error_rates [--parts corrected uncorrected power] [--tries 5000]
"""

import argparse

import numpy as np
from scipy import stats

from adflow.stats.analysis.options import ALPHA
from tests.benchmarks.usage import print_table
from tests.stats.simulations import Cohort, findings, rate_p, region_p, studies, uncorrected_p, voxel_p

NULLS = {
    "equal variances": Cohort(),
    "patients have 1.5 times the SD": Cohort(patients_sd=1.5),
    "twice the SD, in a fifth of the columns": Cohort(patients_sd=2, noisy_share=0.2),
    "15 against 68, with 1.5 times the SD": Cohort(15, patients_sd=1.5),
    "15 against 68, skewed noise": Cohort(15, skewed=True),
    "unbalanced sites": Cohort(16, sites="unbalanced"),
    "skewed noise and 1.5 times the SD": Cohort(patients_sd=1.5, skewed=True),
}
EFFECTS = (Cohort(41, effect=0.8), Cohort(20, effect=0.8), Cohort(20, effect=1), Cohort(20, effect=1.2))
PERMUTATIONS = 499
"""For power. The false findings are counted with 99, since they take ten times the tries."""


def share(found):
    low, high = stats.binomtest(int(np.sum(found)), len(found)).proportion_ci()
    return f"{np.mean(found):.1%} ({100 * low:.1f} to {100 * high:.1f})"


def corrected_rows(tries):
    for name, cohort in NULLS.items():
        yield {
            "Any finding": name,
            "200 voxels, `fdr`": share(findings(cohort, voxel_p, "fdr", tries).any(1)),
            "200 voxels, `fwe`": share(findings(cohort, voxel_p, "fwe", tries).any(1)),
            "5 regions, `fdr`": share(findings(cohort, region_p, "fdr", tries, columns=5).any(1)),
        }


def uncorrected_rows(tries):
    cases = {
        "rates: two visits 0.5 to 4 years apart": rate_p(tries, years=(0.5, 4)),
        "rates: three visits, and patients' rates vary twice as much": rate_p(tries, 3, (4, 4), 2),
        "rates: both": rate_p(tries, years=(0.5, 4), patients_sd=2),
        "`--harmonize`, 30 sites of four": uncorrected_p(
            Cohort(60, 120, sites="small"), tries, harmonize="site"
        ),
        "patients have 1.5 times the SD": uncorrected_p(Cohort(patients_sd=1.5), tries),
        "15 against 68, skewed noise": uncorrected_p(Cohort(15, skewed=True), tries),
    }
    for name, p in cases.items():
        yield {"Case": name, "p under 0.05": share(p < ALPHA)}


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


def power_rows(tries):
    """Each try has 20 true effects, so a tenth as many tries serve."""
    for cohort in EFFECTS:
        random = np.random.default_rng(0)
        classical = np.array([classical_findings(*s, random) for s in studies(cohort, tries // 10, 200)])
        row = {"Patients of 83": cohort.patients, "Effect, SDs": cohort.effect}
        for index, correction in enumerate(("fdr", "fwe")):
            ours = findings(cohort, voxel_p, correction, tries // 10, permutations=PERMUTATIONS)[
                :, :20
            ].mean()
            theirs = classical[:, index, :20].mean()
            row[f"`{correction}`"] = f"{ours:.1%} against {theirs:.1%} ({ours / theirs - 1:+.0%})"
        yield row
    weighted, plain = (np.mean(rate_p(tries, years=(0.5, 4), effect=0.8, weighted=w) < ALPHA) for w in (1, 0))
    print(f"Power for rates 0.5 to 4 years apart: {weighted:.1%}, and without the weights {plain:.1%}.")


PARTS = {"corrected": corrected_rows, "uncorrected": uncorrected_rows, "power": power_rows}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--tries", type=int, default=5000)
    arguments = parser.parse_args()
    for part in arguments.parts:
        print_table(PARTS[part](arguments.tries))


if __name__ == "__main__":
    main()
