"""``adflow-model paper``, on tiny studies."""

from scipy import stats

from adflow.bids.tsv import read_tsv
from adflow.evaluation.results import Results
from tests.training.synthetic import GM, make_dataset, run, train

QUICK = ("--set", "training.epochs=1", "training.learning_rate=1e-4", "split.folds=1")


def test_baes_tables_hold_each_models_own_trials(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("adflow.reports.evaluation.page.write_evaluation_page", lambda _: "")
    roots = [make_dataset(tmp_path / name, name=name, seed=seed) for seed, name in enumerate("AB")]
    models = [train(root, tmp_path / f"from{root.name}", *QUICK, "split.trials=3") for root in roots]
    for root in roots:
        assert run("evaluate", root, tmp_path / f"on{root.name}", "--model", *models) == 0
    assert run("paper", "bae2020", tmp_path / "onA", tmp_path / "onB", tmp_path / "paper") == 0

    def accuracies(model, dataset):
        rows = Results.read(tmp_path / f"on{dataset}").table("metrics", f"from{model}")
        return rows.query("method == 'model' and scope == 'test' and `class` == 'all'")["accuracy"]

    within, between = (
        {
            (row["trained on"], row["trial"]): row["accuracy"]
            for row in read_tsv(tmp_path / f"paper/{name}.tsv")
        }
        for name in ("table1", "table2")
    )
    for table, scores in ((within, accuracies("A", "A")), (between, accuracies("A", "B"))):
        assert table["A", "mean (SD)"] == f"{scores.mean():.2f} ({scores.std():.2f})"
        assert table["A", "2"].startswith(f"{scores.iloc[1]:.2f} (")
    paired = stats.ttest_rel(accuracies("A", "A"), accuracies("A", "B")).statistic
    assert between["A, within against between", "paired t"] == f"{paired:.2f}"
    people, age, _ = read_tsv(tmp_path / "paper/table3.tsv")
    assert (people["AD, A"], people["CN, B"]) == ("16", "16") and 0 < float(age["AD, p"]) <= 1
    assert run("paper", "bae2020", tmp_path / "onA", tmp_path / "onA", tmp_path / "paper") == 1
    assert "two datasets with different Names" in capsys.readouterr().err


def test_parmars_figures(tmp_path, monkeypatch):
    monkeypatch.setattr("adflow.reports.evaluation.page.write_evaluation_page", lambda _: "")
    root = make_dataset(tmp_path / "clinic", 30, ("CN", "MCI", "AD"))
    for name, split in (("one", []), ("all", ["split.test=0.5", "split.trials=2", "split.rotate_test=true"])):
        model = train(root, tmp_path / f"model-{name}", *QUICK, f'input.files=["{GM}"]', *split)
        assert run("evaluate", root, tmp_path / name, "--model", model) == 0
    assert run("paper", "parmar", tmp_path / "one", tmp_path / "all", tmp_path / "paper") == 0
    assert sorted(file.stem for file in tmp_path.glob("paper/*.pdf")) == ["figure3", "figure4", "figure5"]
    trials = [
        row["trial"] for row in read_tsv(tmp_path / "paper/cross_validation.tsv") if row["method"] == "model"
    ]
    assert trials == ["1", "2", "pooled", "mean (SD)"]
    assert run("paper", "parmar", tmp_path / "all", tmp_path / "one", tmp_path / "paper") == 1
