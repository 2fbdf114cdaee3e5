"""Fitting norms, and holding a scan against them."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from adflow.files import write_json
from adflow.stats.norms.curves import Expected
from adflow.stats.norms.file import BUNDLED, read_norms, resolve_norms
from adflow.stats.norms.fit import measure_voxel_effect
from adflow.stats.norms.measures import LOG, MEASURES
from adflow.stats.norms.outliers import outlying_controls
from adflow.stats.norms.scores import nearest, score_scan
from adflow.workflows.stages import IMAGES_REVISION
from tests.stats.healthy import fitted, invent, scaled, typical_ml

ONE = "left_hippocampus"


@pytest.fixture(scope="module")
def norms():
    return fitted(invent(300))


def scores(norms, control, **changes):
    return {s.measure.name: s for s in score_scan(norms, control.result, replace(control.person, **changes))}


def z_of(norms, people, measure=ONE):
    return np.array([scores(norms, control)[measure].comparison.z for control in people])


def test_the_measures_of_a_known_brain():
    (control,) = invent(1)
    regions = dict.fromkeys(control.result.regions, 1.0) | {"Left Hippocampus": 3, "Right Hippocampus": 5}
    result = replace(control.result, regions=regions, measures={"gm_ml": 600, "wm_ml": 400})
    expected = {
        "hippocampus": 8,
        "left_hippocampal_occupancy": 75,
        "hippocampal_occupancy": 80,
        "hippocampal_asymmetry": -50,
        "lateral_ventricle": 2,
        "left_frontal_lobe": 10,
        "temporal_lobe": 14,
        "brain": 1000,
    }
    assert {name: MEASURES[name].read(result) for name in expected} == expected


def test_other_peoples_z_is_standard_at_every_age(norms):
    others = invent(400, seed=1)
    z, ages = z_of(norms, others), np.array([control.person.age for control in others])
    assert abs(np.corrcoef(z, ages)[0, 1]) < 0.15
    for band in (ages < 40, (ages >= 40) & (ages < 60), ages >= 60):
        assert abs(z[band].mean()) < 0.25
        assert 0.85 < z[band].std() < 1.2
    for control in others[:20]:
        expected = scores(norms, control)[ONE].comparison.expected
        assert expected == pytest.approx(typical_ml(control.person), rel=0.04)


def test_small_samples_keep_their_false_alarms_and_widen_their_intervals(norms):
    """Each of 102 regions is drawn on its own, so a few fits give many trials."""
    others, sided = invent(25, seed=99), [name for name, m in MEASURES.items() if m.side and m.unit == "ml"]
    percentiles = []
    for seed in range(12):
        small = fitted(invent(20, seed), age_step=1)
        found = [scores(small, control) for control in others]
        percentiles += [
            s[name].comparison.percentile for s in found for name in sided if s[name].status == "ok"
        ]
    assert 0.08 < np.mean(np.abs(np.array(percentiles) - 50) > 45) < 0.125
    narrow, wide = (scores(n, others[0])[ONE].comparison for n in (norms, small))
    assert narrow.percentile_low < narrow.percentile < narrow.percentile_high
    widths = [
        np.ptp(stats.norm.ppf([c.percentile_low / 100, c.percentile_high / 100])) for c in (narrow, wide)
    ]
    assert widths[1] > 1.8 * widths[0]


@pytest.mark.parametrize("degrees", [14, 80, 1000])
def test_z_has_the_percentile_of_students_t(degrees):
    expected = Expected(LOG, 1, 0.1, leverage=0.21, degrees=degrees)
    for t in np.linspace(-6, 6, 25):
        value = np.exp(1 + t * 0.11)
        assert expected.z(value) == pytest.approx(stats.norm.ppf(stats.t.cdf(t, degrees)), abs=0.01)
        assert expected.value(expected.z(value)) == pytest.approx(value)


def test_atrophy_is_marked_where_it_was_planted(norms):
    (control,) = invent(1, seed=3, ages=(70, 70))
    result = scaled(scaled(control.result, 0.6, "Left Hippocampus"), 2, "Left Inferior Lateral")
    found = scores(norms, replace(control, result=result))
    for name in (
        ONE,
        "left_inferior_lateral_ventricle",
        "left_hippocampal_occupancy",
        "hippocampal_asymmetry",
    ):
        assert found[name].is_unusual
    assert found["right_hippocampus"] == scores(norms, control)["right_hippocampus"]


@pytest.mark.parametrize(
    ("changes", "hippocampus", "occupancy", "asymmetry", "has_nearest"),
    [
        ({"age": None}, "missing_age", "missing_age", "missing_age", False),
        ({"sex": None}, "missing_sex", "missing_sex", "ok", True),
        ({"icv": None}, "missing_icv", "ok", "ok", True),
        ({"age": 81}, "older_than_norms", "older_than_norms", "older_than_norms", True),
        ({"age": 18}, "younger_than_norms", "younger_than_norms", "younger_than_norms", True),
        ({"age": 17}, "under_18", "under_18", "under_18", False),
        ({"voxel_mm": 2}, "voxel_size", "voxel_size", "voxel_size", False),
        ({"voxel_mm": 1.25}, "ok", "ok", "ok", True),
    ],
)
def test_what_is_withheld(norms, changes, hippocampus, occupancy, asymmetry, has_nearest):
    found = scores(norms, invent(1)[0], **changes)
    names = ("hippocampus", "hippocampal_occupancy", "hippocampal_asymmetry")
    assert [found[name].status for name in names] == [hippocampus, occupancy, asymmetry]
    assert bool(found["hippocampus"].comparison) == has_nearest


def test_another_contrast_withholds_only_the_measures_that_follow_it():
    people = [
        replace(c, person=replace(c.person, contrast=0.78 + n / 1000)) for n, c in enumerate(invent(20))
    ]
    norms = fitted(people)
    assert {s.status for s in scores(norms, people[0], contrast=0.75).values()} == {"ok"}
    found = scores(norms, people[0], contrast=0.6)
    withheld = {s.measure.title for s in found.values() if s.status == "other_contrast" and not s.comparison}
    lobes = {f"{lobe} cortex" for lobe in ("Frontal", "Temporal", "Parietal", "Occipital")}
    assert withheld == {"Amygdala", "Grey matter", "White matter", *lobes}


def test_an_older_person_is_held_against_the_oldest_age(norms):
    (control,) = invent(1)
    assert scores(norms, control, age=89)[ONE].comparison == scores(norms, control, age=80)[ONE].comparison


def test_a_failed_scan_or_an_empty_region_gets_no_number(norms):
    (control,) = invent(1)
    failed = scores(norms, replace(control, result=replace(control.result, verdict="fail")))
    assert {(s.status, s.value, s.comparison) for s in failed.values()} == {("failed_qc", None, None)}
    empty = scores(norms, replace(control, result=scaled(control.result, 0, "Left Inferior Lateral")))
    assert [name for name, s in empty.items() if s.status == "missing_volume"] == [
        "left_inferior_lateral_ventricle",
        "left_hippocampal_occupancy",
    ]


def test_a_site_term_removes_the_sites_difference():
    norms = fitted(invent(120, sites="AB"), site_column="site")
    for site in "AB":
        assert abs(z_of(norms, invent(60, seed=5, sites=site)).mean()) < 0.4
    (control,) = invent(1)
    assert [scores(norms, control, site=site)[ONE].status for site in ("C", None)] == [
        "other_site",
        "missing_site",
    ]


def test_norms_of_women_of_one_age_serve_only_them():
    women = invent(60, ages=(70, 70))[::2]
    norms = fitted(women)
    statuses = [scores(norms, women[0], **change)[ONE].status for change in ({}, {"sex": "M"}, {"age": 71})]
    assert statuses == ["ok", "other_sex", "older_than_norms"]


def test_a_steady_effect_of_voxel_size_is_corrected_and_an_erratic_one_withheld():
    def at_1mm(result, amygdala=1.0):
        larger = scaled(scaled(result, 1.1), amygdala, "Amygdala")
        return replace(larger, measures=result.measures | {"icv_ml": result.measures["icv_ml"] * 1.03})

    norms, heads = fitted(invent(80, voxel_mm=2)), invent(8, seed=1, voxel_mm=2)
    pairs = [(at_1mm(c.result, 1 + 0.2 * (number % 2)), c.result) for number, c in enumerate(heads)]
    norms = norms.model_copy(update={"voxel_correction": measure_voxel_effect(norms, pairs)})
    (control,) = invent(1, seed=2, voxel_mm=2)
    fine = replace(control, result=at_1mm(control.result))
    coarse, found = scores(norms, control), scores(norms, fine, voxel_mm=1, icv=control.person.icv * 1.03)
    assert found[ONE].comparison.z == pytest.approx(coarse[ONE].comparison.z, abs=0.011)
    assert (coarse["amygdala"].status, found["amygdala"].status) == ("ok", "voxel_size")
    medians = [scores(norms, control, voxel_mm=mm)[ONE].comparison.expected for mm in (2, 1.5, 1)]
    assert medians[0] < medians[1] < medians[2]


def test_a_control_is_scored_as_by_norms_without_them():
    """In their own fit, the z of 20 controls has an SD of 0.8."""
    found, refitted = [], []
    for seed in range(2):
        people = invent(20, seed, ages=(60, 80))
        own = fitted(people)
        for control in people:
            others = fitted([other for other in people if other is not control])
            found += [score.comparison.z for score in scores(own, control).values()]
            refitted += [score.comparison.z for score in scores(others, control).values()]
    assert 0.92 < np.std(found) < 1.08
    assert np.std(np.subtract(found, refitted)) < 0.15


def test_a_controls_rescan_is_not_flattered_either():
    first, *others = invent(20)
    rescan = replace(first, result=scaled(first.result, 1.001))
    norms = fitted([replace(first, all_results=[rescan.result]), *others])
    own, again, unknown = (
        np.array([score.comparison.z for score in scores(*case).values()])
        for case in ((norms, first), (norms, rescan), (fitted([first, *others]), rescan))
    )
    assert again == pytest.approx(own, abs=0.1) and unknown.std() < 0.9 * again.std()


def aged(control, age):
    return replace(control, person=replace(control.person, age=age))


@pytest.mark.parametrize(("count", "typed"), [(20, 88), (80, 72)])
def test_absurd_volumes_and_mistyped_ages_are_found_and_do_not_hide_each_other(count, typed):
    """An age of 88 is far from all others. At 72 only the volumes show it, which takes more people."""
    people = invent(count, ages=(20, 70))
    assert not outlying_controls(people, MEASURES)
    absurd = [replace(c, result=scaled(c.result, 3, "Left Hippocampus")) for c in people[:2]]
    found = outlying_controls([*absurd, *people[2:]], MEASURES)
    assert found.keys() == {0, 1} and "hippocamp" in found[0]
    (young,) = invent(1, ages=(24, 24))
    assert outlying_controls([aged(young, typed), *people], MEASURES).keys() == {0}


def test_another_scanners_error_widens_the_centiles():
    norms, (control,) = fitted(invent(200)), invent(1, seed=4)
    reference = norms.reference.model_copy(update={"contrast": (0.7, 0.9)})
    allowing = norms.model_copy(update={"reference": reference, "scanner_errors": {ONE: 0.2}})
    plain, alike, other = (
        nearest(n, MEASURES[ONE], replace(control.person, contrast=contrast)).sd
        for n, contrast in ((norms, 0.6), (allowing, 0.8), (allowing, 0.6))
    )
    assert (alike, other) == pytest.approx((np.hypot(plain, plain / 2), np.hypot(plain, 0.2)))


def test_a_file_of_the_first_format_gives_the_same_scores(norms, tmp_path):
    content = norms.model_dump(mode="json", exclude_defaults=True) | {"format_version": 1}
    del content["reference"]["digests"]
    assert not re.search("scanner_errors|sd_bend|digests", str(content))
    (control,) = invent(1, seed=7)
    assert scores(read_norms(write_json(tmp_path / "old.json", content)), control) == scores(norms, control)


@pytest.mark.parametrize(("age", "status"), [(85, "ok"), (89, "ok"), (90, "older_than_norms")])
def test_the_bundled_norms_carry_four_structures_to_89_and_no_further(age, status):
    found = scores(read_norms(resolve_norms(BUNDLED)), invent(1, voxel_mm=2)[0], age=age)
    assert {found[name].status for name in (ONE, "amygdala", "entorhinal", "brain")} == {status}
    assert found["lateral_ventricle"].status == "older_than_norms"
    assert (found[ONE].comparison.age, found["lateral_ventricle"].comparison.age) == (min(age, 89), 81)


def test_the_bundled_norms_cover_adults_and_are_credited():
    norms = read_norms(resolve_norms(BUNDLED))
    assert norms.reference.ages[0] <= 20 and norms.reference.ages[1] >= 80
    assert "IXI" in norms.credit and "one scanner" in norms.description
    assert norms.voxel_correction.effects.keys() == MEASURES.keys()


def test_the_bundled_norms_are_of_todays_method():
    norms = read_norms(resolve_norms(BUNDLED))
    assert (norms.engine, norms.revision) == ("fast", IMAGES_REVISION), "run .ci/build_norms.py"


def test_applying_norms_imports_nothing_heavy():
    script = "import sys, adflow.stats.norms.outputs, adflow.reports.norms; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"torch", "scipy", "pandas", "matplotlib", "nilearn", "sklearn"} & set(loaded.stdout.split())
