from collections import Counter

import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import classification_report

from adflow.bids.tsv import read_tsv, write_tsv
from adflow.cohort.confounds import confound_warning
from adflow.evaluation.compare import compare
from adflow.evaluation.metrics import metric_rows
from adflow.evaluation.results import Results
from adflow.models.predict import predict_dataset
from tests.benchmarks import intervals
from tests.training.synthetic import GM, RECIPE, add_scan, describe_dataset, make_dataset, run, train


def evaluate(root, out, *options):
    assert run("evaluate", root, out, "--model", *options) == 0
    return Results.read(out)


def overall(results, **wanted):
    rows = results.table("metrics").query("`class` == 'all' and scope == 'test'")
    return rows.loc[(rows[list(wanted)] == pd.Series(wanted)).all(axis=1)]


@pytest.fixture
def _no_page(monkeypatch):
    """Its figures take longer than the evaluation. Other tests draw the same ones."""
    monkeypatch.setattr("adflow.reports.evaluation.page.write_evaluation_page", lambda results: None)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Three trials, too briefly trained to be perfect."""
    folder = tmp_path_factory.mktemp("study")
    options = ("--set", "split.trials=3", "training.epochs=1", "training.learning_rate=1e-4")
    return make_dataset(folder / "clinic"), train(folder / "clinic", folder / "spot", *options)


def test_each_trial_is_scored_on_its_own_test_set(study, tmp_path, capsys, caplog):
    results = evaluate(study[0], tmp_path, study[1], "--by", "Site")
    splits = read_tsv(study[1].with_name("spot.training") / "splits.tsv")
    expected = {(row["trial"], row["scan"]) for row in splits if row["fold_1"] == "test"}
    predictions = results.table("predictions")
    assert set(predictions["method"]) == {"model", "baseline-age-sex", "baseline-scanner", "baseline-voxels"}
    for _, frame in predictions.groupby("method"):
        assert set(zip(frame["trial"], frame["scan"], strict=True)) == expected
    assert results.table("left_out").query("reason.str.startswith('trained')")["count"].tolist() == [24] * 3
    tested = len({scan for _, scan in expected})
    assert f"spot was tested on {tested} of 32 scans (trained on this person: {32 - tested})." in caplog.text
    assert overall(results, method="baseline-voxels")["auc"].tolist() == [1, 1, 1]
    sites = results.table("groups").query("method == 'model' and value != '(within each)'")
    assert sites.groupby("trial")["people"].sum().tolist() == [8] * 3
    figure = f"AUC {overall(results, method='model')['auc'].mean():.2f} (95% interval "
    assert capsys.readouterr().out.startswith(f"spot: {figure}")
    page = (tmp_path / "evaluation.html").read_text()
    assert (
        page.index(figure) < page.index("<table>") and "<td>1<td>model" not in page.partition("<details>")[0]
    )


def test_the_interval_of_a_cross_validation_holds_with_no_effect():
    found = intervals.summarise(intervals.Case(people=40), runs=150)
    most = stats.binom.ppf(0.975, 150, 0.05) / 150  # of intervals that miss 5% of the time
    assert found["leading missed"] <= most < found["usual missed"]


@pytest.mark.usefixtures("_no_page")
def test_a_person_counts_once_unless_asked(study, tmp_path):
    root = make_dataset(tmp_path / "other", people=12, name="Other", seed=1)
    add_scan(root, "sub-000_run-2", "CN", 5)
    add_scan(root, "sub-001", "AD", verdict="fail")
    for options, scans in (((), 11), (("--all-scans",), 12)):
        results = evaluate(root, tmp_path / "out", study[1], *options)
        assert overall(results, trial="1", method="model")[["people", "scans"]].values.tolist() == [
            [11, scans]
        ]
        assert results.table("left_out").set_index("reason").loc["failed QC", "names"] == "sub-001"


@pytest.mark.usefixtures("_no_page")
def test_within_and_between_datasets_are_compared_by_trial(study, tmp_path):
    other = make_dataset(tmp_path / "other", name="Other", seed=1)
    sides = [
        evaluate(root, tmp_path / name, study[1]) for root, name in ((study[0], "within"), (other, "between"))
    ]
    tables = compare(tmp_path / "within", tmp_path / "between")
    found = {
        r["test"]: r["t"] for r in tables["trials"] if (r["scope"], r["measure"]) == ("test", "accuracy")
    }
    accuracies = [overall(results, method="model")["accuracy"] for results in sides]
    expected = {"Student's t": stats.ttest_ind(*accuracies)[0], "paired t": stats.ttest_rel(*accuracies)[0]}
    assert found == pytest.approx(expected)
    assert all(row["use"].startswith("descriptive") for row in tables["trials"])
    assert [(row["trial"], row["shared_people"]) for row in tables["delong"]] == [
        ("1", 0),
        ("2", 0),
        ("3", 0),
    ]
    assert {row.get("test") for row in tables["cohorts"]} == {None, "Student's t", "chi-squared"}
    assert run("compare", tmp_path / "within", tmp_path / "between", "--out-dir", tmp_path / "both") == 0
    assert len(read_tsv(tmp_path / "both/compare_delong.tsv")) == 3


@pytest.mark.parametrize(("shuffle", "low", "high"), [("false", 0.95, 1), ("true", 0.33, 0.67)])
@pytest.mark.usefixtures("_no_page")
def test_shuffled_labels_score_at_chance(tmp_path, shuffle, low, high):
    root = make_dataset(tmp_path / "clinic", people=120)
    settings = ["split.test=0.5", "split.folds=1", "split.trials=2", "split.rotate_test=true"]
    model = train(root, tmp_path / "model", "--set", *settings, f"cohort.shuffle_labels={shuffle}")
    pooled = overall(evaluate(root, tmp_path / "out", model), trial="pooled").set_index("method")
    assert pooled.loc["model", "people"] == 120
    assert pooled.loc[["model", "baseline-voxels"], "auc"].between(low, high).all()


def test_an_ensemble_of_three_classes_gives_parmars_tables(tmp_path):
    root, model = make_dataset(tmp_path / "clinic", 48, ("CN", "MCI", "AD")), tmp_path / "ensemble"
    settings = [f'input.files=["{GM}"]', "split.folds=1", 'network.architectures=["mtl_cnn","vgg16_3d"]']
    train(root, model, "--set", *settings, "training.learning_rate=3e-4", "training.epochs=4")
    results = evaluate(root, tmp_path / "out", model, "--saliency")
    metrics = results.table("metrics")
    assert {"model", "vote", "mtl_cnn", "vgg16_3d"} < set(metrics["method"])
    sizes = metrics.groupby("scope")["people"].max().to_dict()
    assert sizes == {"test": 12, "validation (optimistic)": 6, "validation and test (optimistic)": 18}
    confusion = results.table("confusion").query("role == 'test' and label != predicted")
    assert confusion["scans"].sum() == len(results.table("misclassified")) > 0
    assert len(results.maps) == len(list(results.folder.glob("*_saliency.nii.gz"))) == 9
    regions = results.table("saliency_regions").query("method == 'model' and `class` == 'AD'")
    assert regions["share"].sum() == pytest.approx(1, abs=1e-4)
    assert "Left Hippocampus" in set(regions["region"])


def test_per_class_measures_are_scikit_learns():
    label, predicted = list("AAAABBBCCC"), list("AABCBBACCB")
    frame = pd.DataFrame({"label": label, "predicted": predicted, "person": list("0123456789")})
    frame = frame.assign(trial="1", method="model", role="test", p_A=0.2, p_B=0.3, p_C=0.5)
    rows, report = list(metric_rows(frame, "ABC")), classification_report(label, predicted, output_dict=True)
    assert rows[0]["accuracy"] == report["accuracy"]
    for row in rows[1:]:
        expected = [report[row["class"]][name] for name in ("precision", "recall", "f1-score")]
        assert [row["precision"], row["sensitivity"], row["f1"]] == pytest.approx(expected)
    assert rows[1]["specificity"] == pytest.approx(5 / 6)


def test_evaluation_refuses_training_people_and_foreign_folders(clinic, tmp_path, capsys):
    model = train(clinic, tmp_path / "model", "--set", "split.test=0", "training.epochs=1")
    assert run("evaluate", clinic, tmp_path / "out", "--model", model) == 1
    assert "trained on this person: 32" in capsys.readouterr().err
    assert run("evaluate", clinic, model, "--model", model) == 1
    assert "holds no evaluation" in capsys.readouterr().err


def adni_phase(root, numbers, site="002"):
    describe_dataset(root, root.name)
    rows = [{"participant_id": f"sub-ADNI{site}S{n:04}", "diagnosis": ("CN", "AD")[n % 2]} for n in numbers]
    for seed, row in enumerate(rows):
        add_scan(root, *row.values(), seed)
    write_tsv(root / "participants.tsv", rows)
    (root / "recipe.toml").write_text(RECIPE)
    return root


def test_people_who_roll_over_between_phases_of_adni_are_never_tested(tmp_path):
    def tested(root, model):
        rows = evaluate(root, tmp_path / "out", model).table("predictions").query("role == 'test'")
        return {int(name[-4:]) for name in rows["scan"]}

    quick = ("--set", "split.test=0", "training.epochs=1")
    first = train(adni_phase(tmp_path / "ADNI-1", range(12)), tmp_path / "first", *quick)
    later = adni_phase(tmp_path / "ADNI-2", range(6, 24), site="130")
    assert tested(later, first) == set(range(12, 24))
    assert "cannot tell whether it has seen" in (tmp_path / "out/evaluation.html").read_text()
    second = train(later, tmp_path / "second", *quick, "--start-from", first)
    splits = read_tsv(tmp_path / "second.training/splits.tsv")
    assert {(row["fold_1"], row["fold_2"]) for row in splits[:6]} == {("train", "train")}
    assert tested(adni_phase(tmp_path / "ADNI-3", range(28)), second) == set(range(24, 28))


def test_a_model_that_started_from_another_datasets_calls_nobody_unseen(clinic, tmp_path, caplog):
    quick = ("--set", "training.epochs=1")
    first, renamed = train(clinic, tmp_path / "first", *quick), make_dataset(tmp_path / "copy", name="Copy")
    second = train(renamed, tmp_path / "second", *quick, "--start-from", first)
    assert "24 people share labels with people in 'Clinic'" in caplog.text
    assert Counter(row["in_training"] for row in predict_dataset(renamed, [second])) == {
        "yes": 24,
        "unknown": 8,
    }
    evaluate(renamed, tmp_path / "out", second)
    assert "cannot tell whether it has seen" in (tmp_path / "out/evaluation.html").read_text()


def test_a_baseline_without_data_is_not_scored_and_the_page_says_why(clinic, tmp_path):
    write_tsv(
        clinic / "participants.tsv", read_tsv(clinic / "participants.tsv"), ["participant_id", "diagnosis"]
    )
    for sidecar in clinic.rglob("*_T1w.json"):
        sidecar.write_text('{"MagneticFieldStrength": 3}')
    results = evaluate(
        clinic, tmp_path / "out", train(clinic, tmp_path / "model", "--set", "training.epochs=1")
    )
    assert set(results.table("metrics")["method"]) == {"model", "baseline-voxels"}
    page = (tmp_path / "out/evaluation.html").read_text()
    assert "baseline-age-sex, which was not trained: it needs ages and sexes" in page
    assert "baseline-scanner, which was not trained" in page


def test_columns_that_predict_the_class_are_reported(clinic, tmp_path, caplog):
    rows = read_tsv(clinic / "participants.tsv")
    for index, row in enumerate(rows):
        ill = row["diagnosis"] == "AD"
        row |= {
            "ward": "north" if ill and index > 4 else "south",
            "weight": 60 + index + 40 * ill,
            "code": f"x{index}",
        }
    write_tsv(clinic / "participants.tsv", rows)
    model = train(clinic, tmp_path / "model", "--set", "training.epochs=1")
    assert "predict the class: weight (Cramér's V 1.00), ward (Cramér's V 0.88)." in caplog.text
    assert evaluate(clinic, tmp_path / "out", model).table("confounds")["column"].tolist() == [
        "weight",
        "ward",
    ]
    assert "Possible confounds" in (tmp_path / "out/evaluation.html").read_text()


@pytest.mark.parametrize(
    ("column", "advice"), [("sex", "--match-years"), ("centre", "group_by=centre"), ("mmse", "is expected")]
)
def test_a_confound_gets_only_the_advice_that_suits_it(column, advice):
    warning = confound_warning([{"column": column, "cramers_v": 0.4}])
    assert [text for text in ("--match-years", "group_by=centre", "is expected") if text in warning] == [
        advice
    ]
