"""Rebuild adflow/data/norms/ixi.json from the real scans in ADFLOW_TEST_DATA.

    python .ci/build_norms.py WORK_DIR

Scans are processed into WORK_DIR/<dataset>, as by tests.benchmarks.release, so finished ones are reused.
Eight heads are also processed at 2 mm, to measure what the voxel size does.
"""

import argparse
import logging
import math
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np
import pandas as pd
from scipy import optimize

from adflow.bids.description import output_origin
from adflow.bids.results import mixed_methods
from adflow.files import write_json
from adflow.models.recipe import load_recipe
from adflow.stats.norms.controls import find_controls
from adflow.stats.norms.curves import OLDEST, Person, age_position, design_row
from adflow.stats.norms.file import BUNDLED, NORMS_DIR, Curve, Model, Norms
from adflow.stats.norms.fit import covariate_choices, fit_norms, measure_voxel_effect, rounded, scaled_values
from adflow.stats.norms.measures import LOG, MEASURES
from tests.benchmarks import runs, voxel_size
from tests.datasets import REAL_DATA

CREDIT = (
    "The norms are from the IXI dataset, brain-development.org/ixi-dataset, under CC BY-SA 3.0, as "
    "downsampled by CBICA. Their curves for old age also rest on OASIS. Their allowance for voxel size was "
    "measured on AOMIC (doi:10.1038/s41597-021-00870-6), MNE's sample data "
    "(doi:10.1016/j.neuroimage.2013.10.027), studyforrest (doi:10.1038/sdata.2014.3) and OASIS."
    # Word for word as the bundled model has it, so that the methods text says it once.
    f"\n\n{load_recipe(str(Path(__file__).with_name('oasis1.toml'))).acknowledgement}"
)
LEAST_PAIRS = 6
STRUCTURES = ("hippocampus", "amygdala", "entorhinal")
CARRIED = (*(side + name for name in STRUCTURES for side in ("", "left_", "right_")), "brain")
"""The measures that OASIS has too."""
INNER_KNOTS = (50, 70)
SCANNER_ERROR = 0.03
"""Of any volume. It is assumed: too few healthy heads from other scanners are at hand to measure it."""


def healthy_oasis():
    """OASIS's own volumes of people with CDR 0, or under 60 and not rated.

    Those who also have a whole scan here are left out, since the norms are checked on them.
    """

    def read(file):
        return pd.read_csv(REAL_DATA / file, sep="\t", index_col="participant_id")

    table = read("oasis1-slabs/participants.tsv").join(
        read("oasis1-slabs/derivatives/freesurfer/volumes.tsv")
    )
    table = table.drop(
        [*read("malc/participants.tsv").index, *read("oasis1-heads/participants.tsv").index], errors="ignore"
    )
    table = table.query("age >= 20 and (cdr == 0 or (age < 60 and cdr != cdr))")
    table = table.rename(columns=lambda name: name.removesuffix("_ml"))
    both_sides = {name: table[f"left_{name}"] + table[f"right_{name}"] for name in STRUCTURES}
    return table.assign(brain=table["etiv"] * table["nwbv"], **both_sides).dropna(subset=list(CARRIED))


def carry_to_old_age(norms, controls, oasis):
    """The norms with the curves of ``CARRIED`` fitted to both cohorts."""
    youngest = norms.reference.ages[0]
    ages = {"ages": (youngest, OLDEST), "knots": (youngest, *INNER_KNOTS, OLDEST)}
    reference = norms.reference.model_copy(update=ages)
    others = [
        model.model_copy(update={"curves": {n: c for n, c in model.curves.items() if n not in CARRIED}})
        for model in norms.models
    ]
    joint = [
        joint_model(reference, covariates, controls, oasis) for covariates in covariate_choices(reference)
    ]
    return norms.model_copy(update={"models": (*others, *joint)})


def joint_model(reference, covariates, controls, oasis):
    """The cohorts share the shape of the spread over age, and from the first inner knot that of the mean.

    Each has its own level of both, and its own effects of sex and head size. Only IXI's are kept.
    The slope in youth is free, so that IXI's older people set the level in old age.
    """
    people = [c.person for c in controls] + [Person(p.age, p.sex, p.etiv) for p in oasis.itertuples()]
    is_oasis = np.arange(len(people)) >= len(controls)
    shared = np.array([design_row(reference, covariates, person) for person in people])
    not_of_age = np.delete(shared, range(1, len(reference.knots)), axis=1)
    youth = np.array([max(INNER_KNOTS[0] - person.age, 0) / 30 for person in people])
    differences = np.column_stack([not_of_age, youth]) * is_oasis[:, None]
    design, terms = np.column_stack([shared, differences]), shared.shape[1]
    covariance = np.linalg.inv(design.T @ design)
    leverage = np.einsum("ij,jk,ik->i", design, covariance, design)
    position = np.array([age_position(reference, person.age) for person in people])
    spread_terms = np.column_stack([np.ones(len(people)), position, position**2, is_oasis])
    curves = {}
    for name in CARRIED:
        values = np.r_[scaled_values(controls, MEASURES[name]), np.log(oasis[name])]
        coefficients = covariance @ design.T @ values
        level, growth, bend, _ = log_spread(
            spread_terms, (values - design @ coefficients) ** 2 / (1 - leverage)
        )
        curves[name] = Curve(
            coefficients=rounded(coefficients[:terms]),
            sd=round(math.exp(level), 6),
            sd_growth=round(growth, 3),
            sd_bend=round(bend, 3),
        )
    own_covariance = tuple(map(rounded, covariance[:terms, :terms]))
    return Model(covariates=covariates, covariance=own_covariance, curves=curves, reference=reference)


def log_spread(terms, squares):
    """The most likely coefficients of the residuals' log standard deviation."""

    def cost(coefficients):
        log_sd = terms @ coefficients
        return np.mean(log_sd + squares * np.exp(-2 * log_sd) / 2)

    start = np.eye(terms.shape[1])[0] * np.log(squares.mean()) / 2
    return optimize.minimize(cost, start).x.tolist()


def fit_bundled(controls, pairs, oasis, engine="fast"):
    """``pairs`` are heads' results at 1 mm and at 2 mm."""
    revision = controls[0].result.made.revision
    norms = fit_norms(controls, name=BUNDLED, engine=engine, revision=revision, age_step=1)
    norms = norms.model_copy(
        update={"reference": norms.reference.model_copy(update={"digests": frozenset()})}
    )
    norms = carry_to_old_age(norms, controls, oasis)
    correction = measure_voxel_effect(norms, pairs)
    # A measure that one change of the scan moves erratically is moved so by others too.
    errors = {
        name: round(math.hypot(effect.sd, SCANNER_ERROR if MEASURES[name].scale is LOG else 0), 4)
        for name, effect in correction.effects.items()
    }
    youngest, oldest = norms.reference.ages
    description = (
        f"{len(controls)} healthy people of the IXI dataset, aged {youngest} to {oldest}, from one scanner, "
        "with scans downsampled to 2 mm. For the hippocampus, amygdala, entorhinal cortex and brain, "
        f"{len(oasis)} healthy people of OASIS-1 carry the curves to {OLDEST}; "
        f"{(oasis['age'] > oldest).sum()} of them are over {oldest}. The centiles allow for another scanner, "
        "but it can still shift them all."
    )
    added = {
        "description": description,
        "credit": CREDIT,
        "voxel_correction": correction,
        "scanner_errors": errors,
    }
    return Norms.model_validate(dict(norms) | added)


def build(work):
    runs.real(work, "ixi")
    controls, pairs = find_controls(work / "ixi", REAL_DATA / "ixi"), voxel_size.pairs(work)
    results = [*(control.result for control in controls), *(result for pair in pairs for result in pair)]
    if mixed := mixed_methods(result.made for result in results):
        raise SystemExit(mixed)
    if len(pairs) < LEAST_PAIRS:
        raise SystemExit(f"Only {len(pairs)} heads have results at both voxel sizes.")
    norms = fit_bundled(controls, pairs, healthy_oasis(), output_origin(work / "ixi")[0])
    youngest, oldest = norms.reference.ages
    if youngest > 20 or oldest < 80:
        raise SystemExit(f"The usable scans cover only the ages {youngest} to {oldest}.")
    return norms


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="WORK_DIR")
    work = parser.parse_args().work.resolve()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("adflow").setLevel(logging.INFO)
    norms = build(work)
    file = write_json(NORMS_DIR / f"{BUNDLED}.json", norms.model_dump(mode="json"))
    withheld = [name for name, effect in norms.voxel_correction.effects.items() if not effect.corrected]
    print(f"Wrote {file}, for method revision {norms.revision}: {norms.description}")
    print(f"Withheld from finer scans: {', '.join(withheld) or 'nothing'}.")


if __name__ == "__main__":
    main()
