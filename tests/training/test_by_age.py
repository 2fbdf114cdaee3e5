import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from adflow.bids.names import Scan
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.evaluation.results import Results
from adflow.files import read_json
from adflow.models.folder import MODEL, read_model
from adflow.models.recipe import SplitSpec, load_recipe
from adflow.training.by_age import HeldOut, age_errors, age_trend, decade_rows
from adflow.training.calibration import fit_age_curve
from adflow.training.held_out import network_scores
from adflow.training.splits import split_trial
from adflow.training.train import plan_experiment
from tests.models.one_scan import classify_scan
from tests.training.synthetic import add_scan, make_dataset, run, train

SETTINGS = ("age.adjust=true", "split.nested=true", "split.folds=3", "training.epochs=2")
OPTIONS = ("--select", "age >= 60", "participant_id != sub-dropped", "--set", *SETTINGS)
YOUNG = {"a": "CN", "b": "CN", "unrated": None, "ill": "AD", "dropped": "CN", "child": "CN", "failed": "CN"}


def two_classes(scores):
    return np.c_[expit(-scores), expit(scores)]


def ageing(years):
    return np.maximum(years - 50, 0) ** 2 / 500


@pytest.fixture(scope="module")
def adjusted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adjusted")
    root = make_dataset(folder / "clinic")
    rows = read_tsv(root / "participants.tsv")
    for index, (name, label) in enumerate(YOUNG.items()):
        add_scan(root, f"sub-{name}", label or "CN", 70 + index, "fail" if name == "failed" else "pass")
        rows.append(
            {"participant_id": f"sub-{name}", "diagnosis": label, "age": 12 if name == "child" else 30}
        )
    write_tsv(root / "participants.tsv", rows)
    return root, train(root, folder / "model", *OPTIONS, "acknowledgement=Thanks to the clinic.")


def test_the_curve_follows_ageing_and_is_level_beyond_its_people():
    random = np.random.default_rng(0)
    years = random.integers(20, 90, 400)
    curve = fit_age_curve(two_classes(ageing(years) + random.normal(0, 0.5, 400)), years)
    ages = np.arange(20, 90)
    assert np.abs(logit(curve.remove(two_classes(ageing(ages)), ages)[:, 1])).max() < 0.3
    assert curve.remove(np.ones(2) / 2, 18) == pytest.approx(curve.remove(np.ones(2) / 2, 20))


def test_people_of_one_age_give_a_level_curve():
    curve = fit_age_curve(two_classes(np.array([1.0, 2, 3])), np.full(3, 70))
    assert curve.log_odds[1] == pytest.approx([2])


@pytest.mark.parametrize("control", [0, 1])
def test_false_alarms_no_longer_rise_with_age(control):
    random = np.random.default_rng(1)
    years, ill = random.integers(60, 90, 1200), np.arange(1200) % 2 == 1
    probabilities = two_classes(ageing(years) + 1.5 * ill + random.normal(0, 1, 1200))
    before = pd.DataFrame({"person": range(1200), "years": years, "p_ill": probabilities[:, 1]})
    assert age_trend(before[~ill])[1] > 0.8
    people = HeldOut(probabilities[:, :: 1 - 2 * control], ill ^ np.array(control), years, years > 0)
    errors = age_errors(people, control, 0.5)
    assert errors.trend[0] == pytest.approx(0, abs=0.05)
    # At a distance of 1.5 standard deviations, the best rule is wrong for 23% of each class.
    assert [row.false_alarms / row.controls for row in errors.decades] == pytest.approx([0.23] * 3, abs=0.07)
    assert [row.found / row.cases for row in errors.decades] == pytest.approx([0.77] * 3, abs=0.07)


def test_errors_are_counted_by_decade():
    columns = {
        "years": [69, 60, 60, 70],
        "ill": [False, False, True, False],
        "called": [True, False, True, False],
    }
    first, second = decade_rows(pd.DataFrame(columns).assign(person=range(4)))
    assert (first["ages"], first["false_alarm_rate"], first["sensitivity"]) == ("60-69", 0.5, 1)
    assert (second["ages"], second["controls"], second["false_alarms"], second["cases"]) == ("70-79", 1, 0, 0)


def test_each_fold_has_an_inner_ensemble_that_never_saw_it():
    labels = {str(index): "ab"[index % 2] for index in range(50)}
    trial = split_trial(labels, SplitSpec(nested=True), 0, 1)
    assert trial.folds == split_trial(labels, SplitSpec(), 0, 1).folds
    for fold in trial.folds:
        inner = [other.train for other in trial.inner if fold.validation <= other.validation]
        assert len(inner) == 4
        assert frozenset().union(*inner) == fold.train


def test_calibration_sees_the_inner_ensembles_and_only_the_folds_are_kept(adjusted):
    root, model = adjusted
    study = plan_experiment(root, model, read_model(model).recipe)
    trial = study.trials[0]
    member = next(m for m in study.cohort.members if m.person in trial.folds[0].validation)
    inner = [read_json(study.record(trial, "mtl_cnn", n))["validation"][member.scan.name] for n in (4, 5)]
    assert network_scores(study, trial, [member])[MODEL][0] == pytest.approx(np.mean(inner, 0))
    assert len(list(model.glob("*_fold-*"))) == 3


@pytest.mark.parametrize(("below", "expected"), [(0, "ab"), (60, ["a", "b", "unrated"])])
def test_only_healthy_adults_of_other_ages_extend_the_curve(adjusted, tmp_path, below, expected):
    changes = {"cohort.select": OPTIONS[1:3], "age.adjust": True, "age.healthy_below": below}
    study = plan_experiment(adjusted[0], tmp_path, load_recipe(str(adjusted[0] / "recipe.toml"), changes))
    assert [m.scan.name for m in study.cohort.other_ages] == [f"sub-{name}" for name in expected]


def test_a_users_model_is_adjusted_and_says_so(adjusted):
    root, model = adjusted
    assert read_model(model).age_adjustments[MODEL].curve.ages[0] == 30
    card = (model / "README.md").read_text()
    assert "| 60-69 | " in card and "nested cross-validation" in card and "Thanks to the clinic." in card
    assert "| 30-39 | " not in card
    least = read_model(model).least_age
    assert classify_scan(root, Scan("sub-a"), model, age=least - 1)["status"] == "too_young"
    row = classify_scan(root, Scan("sub-a"), model, age=least)
    assert (row["age_adjusted"], row["training_ages"], row["in_training"]) == ("yes", "younger", "yes")


@pytest.mark.parametrize(("healthy", "least_age"), [("CN", 65), ("stable", 25)])
def test_young_controls_do_not_extend_the_ages_that_get_a_class(clinic, tmp_path, healthy, least_age):
    kinds = {"CN": {"diagnosis": healthy, "age": 30}, "AD": {"age": 70.8}}
    write_tsv(
        clinic / "participants.tsv",
        [r | kinds[r["diagnosis"]] for r in read_tsv(clinic / "participants.tsv")],
    )
    model = train(clinic, tmp_path / "model", "--classes", healthy, "AD", "--set", "training.epochs=1")
    rows = [
        classify_scan(clinic, Scan("sub-000"), model, age=age) for age in (least_age - 0.1, least_age, None)
    ]
    assert [row["status"] for row in rows] == ["too_young", "ok", "ok"]
    assert [f"anyone under {least_age}" in (row["warning"] or "") for row in rows] == [False, False, True]


def test_a_model_that_starts_from_another_keeps_its_acknowledgement(adjusted, tmp_path):
    other = make_dataset(tmp_path / "other", name="Other")
    recipe = load_recipe(str(other / "recipe.toml"))
    study = plan_experiment(other, tmp_path / "new", recipe, start_from=str(adjusted[1]))
    assert study.recipe.acknowledgement == "Thanks to the clinic."


def test_an_evaluation_shows_errors_by_age_and_the_controls_trend(adjusted, tmp_path):
    other = make_dataset(tmp_path / "other", name="Other", seed=1)
    assert run("evaluate", other, tmp_path / "out", "--model", adjusted[1]) == 0
    results = Results.read(tmp_path / "out")
    ages = pd.read_csv(other / "participants.tsv", sep="\t", index_col=0)["age"]
    rows = results.table("predictions").query("method == 'model' and label == 'CN'")
    years = rows["scan"].map(ages)
    bands = results.table("age_bands").query("method == 'model'")
    assert bands["false_alarms"].tolist() == (rows["predicted"] == "AD").groupby(years // 10).sum().tolist()
    assert bands[["controls", "cases"]].sum().tolist() == [16, 16]
    trend = results.table("age_trend").query("method == 'model'")["log_odds_per_decade"].item()
    assert trend == pytest.approx(np.polyfit(years / 10, logit(rows["p_AD"]), 1)[0], abs=1e-3)
    page = (tmp_path / "out/evaluation.html").read_text()
    assert "Errors by age" in page and "log odds per decade" in page and "Thanks to the clinic." in page


def test_without_ages_a_model_is_trained_and_not_adjusted(clinic, tmp_path, caplog):
    rows = read_tsv(clinic / "participants.tsv")
    write_tsv(clinic / "participants.tsv", rows, ["participant_id", "diagnosis"])
    model = train(clinic, tmp_path / "model", "--set", "age.adjust=true", "training.epochs=1")
    assert not read_model(model).age_adjustments
    assert "Not adjusted for age" in caplog.text
