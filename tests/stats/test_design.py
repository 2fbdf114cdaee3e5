"""Formulas, who takes part, and the contrasts."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.formula.api import ols

from adflow.cohort.conditions import Condition
from adflow.errors import DatasetError
from adflow.stats.analysis.methods import describe_coding
from tests.stats.cohorts import design_of, people_with

PEOPLE = people_with(36)


def names(design):
    return [contrast.name for contrast in design.contrasts]


def test_every_pair_of_groups_is_compared_and_nobody_is_made_a_control():
    labels = ["ad", "AD", "Dementia", "LMCI", "EMCI", "mci", "NL", "cn", "CN", "CN", None, "FTD"]
    people = [p | {"diagnosis": label, "sex": "F"} for p, label in zip(PEOPLE, labels, strict=False)]
    design = design_of(people, label_column="diagnosis")
    assert names(design) == ["AD − CN", "MCI − CN", "AD − MCI"]
    assert describe_coding(design)["diagnosis"] == "3 categories: CN (4), AD (3), MCI (3)"
    assert design.sample.left_out == {"no valid diagnosis": 1, "in a group of fewer than 3": 1}
    assert design.sample.unused == {"icv_ml": "unknown for most scans", "sex": "the same for everyone"}


@pytest.mark.parametrize(
    ("options", "column", "coding"),
    [
        ({"label_column": "age", "covariates": ("site",)}, "site", "3 categories: 2 (12), 11 (12), 127 (12)"),
        ({"label_column": "age"}, "age", "continuous"),
        ({"label_column": "alleles"}, "alleles", "3 categories"),
        ({"formula": "alleles + age"}, "alleles", "continuous"),
        ({"formula": "C(alleles) + age", "tests": ("alleles",)}, "alleles", "3 categories"),
        ({"formula": "age + I(site)"}, "site", "continuous"),
        ({"formula": "Age + I(age**2)"}, "age²", "a power"),
        ({"formula": "diagnosis + C(age)"}, "age", "with fewer than 3 people"),
    ],
)
def test_how_a_column_is_coded(options, column, coding):
    people = [person | {"age": round(person["age"])} for person in PEOPLE]
    assert coding in describe_coding(design_of(people, **options))[column]


def test_contrasts_with_interactions_are_those_of_a_model_centred_by_hand():
    design = design_of(PEOPLE, formula="diagnosis * age + sex + site", tests=("diagnosis", "age:diagnosis"))
    table = pd.DataFrame(PEOPLE).assign(y=np.random.default_rng(1).normal(size=36))
    table["age"] -= table["age"].mean()
    direct = ols("y ~ C(diagnosis, Treatment('MCI')) * age + sex + C(site)", table).fit().params
    ours = np.linalg.lstsq(design.matrix, table["y"], rcond=None)[0]
    effects = {contrast.name: contrast.weights @ ours for contrast in design.contrasts}
    group = "C(diagnosis, Treatment('MCI'))[T.AD]"
    assert effects["AD − MCI"] == pytest.approx(direct[group])
    assert effects["(AD − MCI) × (slope of age)"] == pytest.approx(direct[f"{group}:age"])


def test_a_scanner_for_each_site_is_no_obstacle():
    people = [person | {"scanner": f"model {person['site']}"} for person in PEOPLE]
    design = design_of(people, label_column="diagnosis", covariates=("site",))
    assert design.matrix.shape[1] == np.linalg.matrix_rank(design.matrix) == 7
    assert "scanner" in describe_coding(design)


def test_selection_is_counted():
    design = design_of(PEOPLE, [Condition.parse("diagnosis != MCI")], label_column="diagnosis")
    assert (names(design), design.sample.left_out) == (["AD − CN"], {"not selected": 12})


def test_it_says_when_site_and_diagnosis_cannot_be_told_apart():
    people = [person | {"site": person["diagnosis"]} for person in PEOPLE]
    with pytest.raises(DatasetError, match="effects of diagnosis and site cannot be told apart"):
        design_of(people, label_column="diagnosis", harmonize="site")
    people[0]["site"], people[1]["site"] = "MCI", "CN"
    (caution,) = design_of(people, label_column="diagnosis", harmonize="site").cautions
    assert "diagnosis and site can hardly be told apart" in caution
    assert not design_of(PEOPLE, label_column="diagnosis", harmonize="site").cautions


def test_years_make_it_a_model_of_change():
    design = design_of([PEOPLE[0] | {"age": None}, *PEOPLE[1:]], formula="age + sex * years")
    assert names(design) == ["M − F"] and len(design.matrix) == len(PEOPLE)
    assert names(design_of(PEOPLE, formula="years")) == ["mean rate"]
    design = design_of(PEOPLE, label_column="diagnosis", tests=("diagnosis:years",))
    assert [str(variable) for (variable,) in design.terms] == ["diagnosis", "age", "sex"]


@pytest.mark.parametrize("form", ["age + {}", "age + {{{}}}", "C({})", "I({})", "I(age ** {})", "age:{}"])
def test_neither_a_formula_nor_a_cell_runs_as_code(form, tmp_path):
    code = f"open('{tmp_path / 'ran'}', 'w')"
    for options in ({"formula": form.format(code)}, {"formula": "age", "tests": (form.format(code),)}):
        with pytest.raises(DatasetError, match="never run as code"):
            design_of(PEOPLE, **options)
    people = [person | {"sex": person["sex"] + form.format(code)} for person in PEOPLE]
    assert code in names(design_of(people, formula="sex"))[0]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("people", "options", "message"),
    [
        (PEOPLE[::3], {"label_column": "diagnosis"}, r"two groups of at least 3 people. Found: CN \(12\)"),
        (PEOPLE[:5], {"formula": "age + sex"}, "needs at least 6 people, and has 5"),
        (PEOPLE * 3, {"formula": "C(number)"}, "No scan is left"),
        ([p | {"group": n % 7} for n, p in enumerate(PEOPLE)], {"formula": "group"}, "at most 6 groups"),
        ([*PEOPLE[1:], PEOPLE[0] | {"age": "old"}], {"label_column": "diagnosis"}, "numbers, and also 'old'"),
        ([], {"label_column": "diagnosis"}, "no usable scan"),
        (PEOPLE, {"formula": "I(sex)"}, "asks for numbers"),
        (PEOPLE, {"formula": "volume ~ age"}, "only its right side"),
        (PEOPLE, {"formula": "age + (1 | site)"}, "cannot be read"),
        (PEOPLE, {"formula": "age + f(:"}, "cannot be read"),
        (PEOPLE, {"formula": "age - 1"}, "intercept"),
        (PEOPLE, {"formula": ""}, "must name a column"),
        (PEOPLE, {"formula": "(age + sex)**99"}, "power above 3"),
        (PEOPLE, {"formula": "age", "tests": ("sex",)}, "no term 'sex'"),
        (PEOPLE, {"formula": "age", "covariates": ("sex",)}, "leave out --covariates"),
        (PEOPLE, {"formula": "age * years", "tests": ("age",)}, "rates of change"),
        (PEOPLE, {"formula": "age * years", "harmonize": "site"}, "one scan of each person"),
        (PEOPLE, {"formula": "site", "harmonize": "site"}, "would remove the effect"),
        (PEOPLE, {"smoothing_mm": 6}, "--label-column or --formula"),
    ],
)
def test_what_is_refused(people, options, message):
    with pytest.raises(DatasetError, match=message):
        design_of(people, **options)
