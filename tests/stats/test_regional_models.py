"""Robust errors, permutation and ComBat, on tables of made-up volumes."""

import numpy as np
import pandas as pd
import pytest
from nilearn.mass_univariate import permuted_ols
from scipy import stats
from statsmodels.formula.api import ols, wls

from adflow.stats.analysis import regions
from adflow.stats.analysis.harmonize import harmonize
from adflow.stats.analysis.options import ALPHA, Analysis
from adflow.stats.analysis.permutation import PermutationTest, false_discovery_p
from adflow.stats.analysis.vbm import fit_voxels
from tests.stats.cohorts import design_of, people_with
from tests.stats.simulations import Cohort, block_of, findings, rate_p, region_p, uncorrected_p, voxel_p

PEOPLE = people_with(60)
TABLE = pd.DataFrame(PEOPLE)


def permuted(values, design, threads=1, **options):
    blocks, analysis = np.array_split(values, 2, axis=1), Analysis(correction="fwe", **options)
    return fit_voxels(lambda: blocks, None, design, design.contrasts[0], analysis, threads)[1]


def test_weighted_rates_have_the_errors_of_statsmodels():
    random = np.random.default_rng(0)
    years, rates = random.uniform(0.5, 4, 60), random.normal(size=(60, 1))
    design = design_of(PEOPLE, formula="(diagnosis + age + site) * years").for_rates(years)
    ours = regions.fit_regions([block_of(design, rates)], Analysis())[0]
    formula = "y ~ C(diagnosis, Treatment('CN')) + age + C(site)"
    direct = wls(formula, TABLE.assign(y=rates), weights=years**2 / (years**2 + 1)).fit(cov_type="HC2")
    assert (ours["effect"], ours["se"]) == pytest.approx((direct.params.iloc[1], direct.bse.iloc[1]))
    assert ours["p_corrected"] == ours["p"]


def test_two_groups_have_welchs_t_and_his_degrees_for_equal_variances():
    values = np.random.default_rng(0).normal(size=(60, 1))
    design = design_of(
        [p | {"diagnosis": "AD" if p["number"] < 12 else "CN"} for p in PEOPLE], formula="diagnosis"
    )
    (ours,) = regions.fit_regions([block_of(design, values)], Analysis())
    assert ours["t"] == pytest.approx(stats.ttest_ind(values[:12], values[12:], equal_var=False).statistic[0])
    assert ours["df"] == pytest.approx((1 / 12 + 1 / 48) ** 2 / (1 / (144 * 11) + 1 / (48**2 * 47)))


def test_shuffled_weights_give_the_t_of_shuffled_residuals():
    values = np.random.default_rng(0).normal(size=(60, 4)) * np.linspace(1, 3, 60)[:, None]
    design = design_of(PEOPLE, formula="alleles + age")
    permutation = PermutationTest.of([values], design, design.contrasts[0])
    (ours,) = permutation.permuted_t([values], np.random.default_rng(1), 1)
    residuals = np.column_stack([ols("y ~ age", TABLE.assign(y=y)).fit().resid for y in values.T])
    sizes, shuffled = permutation.sizes[:, None], np.empty_like(values)
    shuffled[np.argsort(np.random.default_rng(1).random(60))] = residuals / sizes
    noise = shuffled * sizes / np.sqrt(1 - permutation.test.leverage[:, None])
    assert ours == pytest.approx(permutation.test.t(noise), rel=1e-4)


def test_permutation_agrees_with_nilearns_and_depends_only_on_the_seed():
    """On noise that suits its classical t."""
    random, people = np.random.default_rng(1), people_with(400)
    design, table = design_of(people, formula="alleles + age"), pd.DataFrame(people)
    tested, age = table[["alleles"]].to_numpy(float), table[["age"]].to_numpy()
    values = random.normal(size=(400, 30)) + tested * np.linspace(0, 0.3, 30) + age
    ours = permuted(values, design, permutations=1500)
    theirs = permuted_ols(tested, values, age, n_perm=1500, random_state=0)["logp_max_t"][0]
    assert np.abs(ours - 10**-theirs).mean() < 0.02
    assert ours.min() < 0.01 < 0.9 < ours.max()
    again, other = (permuted(values, design, 2, permutations=1500, seed=seed) for seed in (0, 1))
    assert (again == ours).all() and (other != ours).any()


def test_the_false_discovery_rate_is_benjamini_and_hochbergs():
    random = np.random.default_rng(2)
    z = random.normal(size=100) + np.where(np.arange(100) < 20, 3, 0)
    ours = false_discovery_p(z, random.normal(size=(4, 5000, 50)).astype(np.float32))
    assert ours == pytest.approx(stats.false_discovery_control(2 * stats.norm.sf(np.abs(z))), abs=0.004)


@pytest.mark.parametrize(
    ("cohort", "fit", "correction"),
    [
        (Cohort(patients_sd=2), region_p, "fdr"),
        (Cohort(15, patients_sd=2), voxel_p, "fwe"),
        (Cohort(15, skewed=True), voxel_p, "fdr"),
        (Cohort(16, sites="unbalanced"), region_p, "fwe"),
    ],
)
def test_false_findings_stay_rare(cohort, fit, correction):
    """With a true rate of 5%, 300 tries give 6 to 26 nearly always."""
    assert 6 <= findings(cohort, fit, correction, 300, columns=100, permutations=39).any(1).sum() <= 26


def test_uneven_visits_variable_patients_and_small_sites_keep_their_p_values():
    small_sites = uncorrected_p(Cohort(60, 120, sites="small"), 2000, harmonize="site")
    for p in (rate_p(2000, years=(0.5, 4)), rate_p(2000, 3, (4, 4), patients_sd=2), small_sites):
        assert 0.035 < np.mean(p < ALPHA) < 0.065


def test_a_mean_is_tested_by_flipping_signs():
    values = np.random.default_rng(3).normal(size=(60, 6)) + np.array([1, 0, 0, 0, 0, 0])
    p = permuted(values, design_of(PEOPLE, formula="age * years", tests=("years",)), permutations=99)
    assert p[0] == 0.01 and p[1:].min() > 0.05


def test_a_measure_is_tested_in_those_who_have_it():
    design, random = design_of(PEOPLE, formula="sex + site"), np.random.default_rng(0)
    values = pd.DataFrame(random.normal(size=(60, 3)), columns=["whole", "two_sites", "women"]).assign(
        same=1.0
    )
    values.loc[TABLE["site"] == 2, "two_sites"] = values.loc[TABLE["sex"] == "M", "women"] = np.nan
    blocks = regions.testable_blocks(values, dict.fromkeys(values, design))
    rows = {row["region"]: row for row in regions.fit_regions(blocks, Analysis())}
    assert {name: row["people"] for name, row in rows.items()} == {"whole": 60, "two_sites": 39}
    direct = ols("two_sites ~ sex + C(site)", TABLE.join(values).dropna(subset="two_sites")).fit(
        cov_type="HC2"
    )
    ours = rows["two_sites"]
    assert (ours["effect"], ours["se"]) == pytest.approx((direct.params.iloc[1], direct.bse.iloc[1]))


def test_combat_removes_a_sites_shift_and_spread_and_keeps_age():
    random = np.random.default_rng(4)
    table = TABLE.assign(age=TABLE["age"] + 10 * (TABLE["site"] == 11))
    older = (table[["site"]] == 11).to_numpy()
    noise = random.normal(0, 0.05, (60, 40)) * (1 + 2 * older)
    volumes = pd.DataFrame(8 - 0.04 * table[["age"]].to_numpy() + 0.5 * older + noise).add_prefix("r")
    design = design_of(table.to_dict("records"), formula="age + sex", harmonize="site")
    harmonized = harmonize(volumes, design, "site")
    fit = ols("r0 ~ age + C(site)", table.join(harmonized.values)).fit()
    assert fit.params["age"] == pytest.approx(-0.04, rel=0.1)
    assert abs(fit.params["C(site)[T.11]"]) < 0.05
    assert fit.resid[older[:, 0]].std() / fit.resid[~older[:, 0]].std() < 1.6
    shifts = pd.DataFrame(harmonized.sites).groupby("site")["shift_ml"].mean()
    assert shifts["11"] - shifts["2"] == pytest.approx(0.5, abs=0.03)
    assert "site" in [str(variable) for (variable,) in design.terms]
