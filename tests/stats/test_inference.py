import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from adflow.evaluation.compare import trial_tests
from adflow.evaluation.metrics import MEASURES
from adflow.stats.characteristics import characteristic_rows
from adflow.stats.inference import auc, auc_within_groups, class_auc, delong_test, proportion
from adflow.training.calibration import fit_decision, youden_threshold

# Bae et al. (2020), Tables 1 and 2: five trials of AUC, accuracy, sensitivity and specificity, in percent.
BAE = {
    "ADNI within": [[90, 97, 95, 95, 95], [85, 91, 92, 89, 89], [83, 85, 94, 97, 81], [90, 96, 91, 82, 95]],
    "SNUBH within": [[94, 88, 87, 90, 94], [92, 82, 85, 87, 94], [92, 79, 83, 84, 88], [93, 87, 86, 91, 98]],
    "ADNI between": [[87, 88, 88, 89, 86], [82, 83, 83, 84, 81], [80, 77, 74, 74, 76], [84, 89, 92, 93, 86]],
    "SNUBH between": [[90, 88, 90, 89, 88], [83, 81, 82, 83, 80], [85, 72, 79, 82, 77], [80, 90, 86, 84, 83]],
}
PRINTED = [
    ("ADNI within", "SNUBH within", False, [1.93, 0.40, 0.72, -0.14], [0.09, 0.70, 0.49, 0.89]),
    ("ADNI between", "SNUBH between", False, [-1.53, 1.01, -0.79, 1.64], [0.17, 0.34, 0.45, 0.14]),
    ("ADNI within", "ADNI between", True, [5.52, 5.57, 2.56, 0.51], [0.005, 0.005, 0.06, 0.64]),
    ("SNUBH within", "SNUBH between", True, [1.26, 2.64, 4.17, 1.86], [0.28, 0.06, 0.01, 0.14]),
]


@pytest.mark.parametrize(("first", "second", "paired", "printed_t", "printed_p"), PRINTED)
def test_baes_tables(first, second, paired, printed_t, printed_p):
    sides = np.array([BAE[first], BAE[second]]) / 100
    frames = [pd.DataFrame(side.T, columns=MEASURES).assign(trial=range(5)) for side in sides]
    rows = [row for row in trial_tests(*frames, paired=paired) if (row["test"] == "paired t") == paired]
    scipy_test = stats.ttest_rel if paired else stats.ttest_ind
    roundings = np.array(list(itertools.product((-0.005, 0.005), repeat=10)))
    for row, one, other, t, p in zip(rows, *sides, printed_t, printed_p, strict=True):
        assert (row["t"], row["p"]) == pytest.approx(tuple(scipy_test(one, other)))
        possible = scipy_test(one + roundings[:, :5], other + roundings[:, 5:], axis=1)
        assert possible.statistic.min() <= t <= possible.statistic.max()
        assert possible.pvalue.min() - 0.005 <= p <= possible.pvalue.max() + 0.005


def test_delong_agrees_with_proc():
    """The expected values are from roc.test and var in R's pROC 1.19.1."""
    positive, persons = np.arange(16) >= 9, np.arange(16)
    one = [1, 2, 2, 3, 4, 5, 5, 7, 8, 3, 5, 6, 7, 8, 9, 9]
    other = [4, 1, 6, 2, 8, 3, 5, 7, 2, 6, 2, 7, 4, 9, 5, 8]
    first = auc(one, positive, persons)
    assert (first.value, first.influence.pow(2).sum()) == pytest.approx((0.80158730159, 0.01280759217))
    assert delong_test(first, auc(other, positive, persons)) == pytest.approx((0.69941739482, 0.48429122014))
    assert delong_test(first, auc(other, positive, persons + 16))[0] == pytest.approx(0.62099677106)


def test_the_mean_auc_of_three_classes_is_scikit_learns():
    random = np.random.default_rng(0)
    probabilities, targets = random.dirichlet([1, 1, 1], 60), random.integers(3, size=60)
    expected = roc_auc_score(targets, probabilities, multi_class="ovr")
    assert class_auc(probabilities, targets, np.arange(60)).value == pytest.approx(expected)


@pytest.mark.parametrize("hits", [0, 7, 20])
def test_proportions_have_exact_intervals(hits):
    expected = stats.binomtest(hits, 20).proportion_ci()
    assert proportion(np.arange(20) < hits, np.arange(20)) == pytest.approx((hits / 20, *expected))


def test_repeating_each_persons_scan_does_not_narrow_an_interval():
    positive, persons = np.arange(40) % 2 == 0, np.arange(40)
    scores = positive + np.random.default_rng(0).standard_normal(40)
    thrice = [np.repeat(values, 3) for values in (scores, positive, persons)]
    assert auc(*thrice).interval == pytest.approx(auc(scores, positive, persons).interval)
    assert proportion(thrice[0] > 0, thrice[2]) == pytest.approx(proportion(scores > 0, persons))


def test_a_perfect_auc_of_few_people_is_not_certain():
    value, low, high = auc(np.arange(10), np.arange(10) >= 5, np.arange(10)).interval
    assert (value, high) == (1, 1)
    assert low < 0.6


def test_the_interval_within_small_sites_holds_with_no_effect():
    """Most sites have one or two patients. DeLong's variance alone misses in a tenth of the runs."""
    random, persons, runs = np.random.default_rng(0), np.arange(60), 400
    areas = (
        auc_within_groups(random.standard_normal(60), random.random(60) < 0.15, persons, persons % 6)
        for _ in range(runs)
    )
    missed = sum(low > 0.5 or high < 0.5 for _, low, high in (area.interval for area in areas))
    assert missed <= stats.binom.ppf(0.975, runs, 0.05)


def test_sites_whose_classes_do_not_overlap_leave_doubt_however_often_they_are_scanned():
    persons = np.arange(30)
    positive, sites = persons % 2 == 0, persons // 10
    columns = (positive == (sites < 2), positive, persons, sites)  # The last site is in the wrong order.
    value, low, high = auc_within_groups(*columns).interval
    assert value == pytest.approx(2 / 3) and high - low > 0.3
    thrice = auc_within_groups(*(np.repeat(column, 3) for column in columns))
    assert thrice.interval == pytest.approx((value, low, high))


def test_calibration_undoes_overconfidence():
    random = np.random.default_rng(0)
    true = random.dirichlet([1, 1, 1], 3000)
    targets = random.multinomial(1, true).argmax(1)
    sharp = true**2 * [1, 2, 1]
    sharp /= sharp.sum(1, keepdims=True)
    decision = fit_decision(sharp, targets)
    assert np.abs(decision.calibrate(sharp) - true).mean() < 0.02
    assert decision.threshold is None


def test_youdens_threshold_lies_between_scores():
    scores, positive = np.array([0.1, 0.2, 0.3, 0.4, 0.6, 0.9]), np.array([0, 1, 0, 0, 1, 1], bool)
    assert youden_threshold(scores, positive) == pytest.approx(0.5)


def test_the_cohort_table_uses_t_and_chi_squared():
    ages, sexes = ([70, 72, 77, 80], [61, 66, 71, 69]), ("FFFM", "FMMM")
    groups = {
        name: [{"age": str(age), "sex": sex} for age, sex in zip(*columns, strict=True)]
        for name, *columns in zip("AB", ages, sexes, strict=True)
    }
    rows = {(row["characteristic"], row["group"]): row for row in characteristic_rows(groups, ["age", "sex"])}
    assert rows["age", "A"]["summary"] == "74.8 ± 4.6"
    assert rows["age", "A"]["p"] == pytest.approx(stats.ttest_ind(*ages).pvalue)
    assert (rows["sex", "B"]["summary"], rows["sex", "B"]["statistic"]) == ("F 1 (25.0%), M 3 (75.0%)", 2)


def test_the_cohort_table_counts_sites_that_are_written_as_numbers():
    groups = {"A": [{"site": "2"}, {"site": "2"}], "B": [{"site": "2"}, {"site": "130"}]}
    *_, row = characteristic_rows(groups, ["site"])
    assert (row["summary"], row["test"]) == ("130: 1 (50.0%), 2: 1 (50.0%)", "chi-squared")
