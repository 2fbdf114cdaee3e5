import pytest

from adflow.bids.names import Scan
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.cohort.conditions import Condition, class_of
from adflow.cohort.matching import match_groups
from adflow.errors import DatasetError
from adflow.models.recipe import load_recipe
from adflow.models.source import Source
from adflow.training.cohort import build_cohort
from tests.training.synthetic import add_scan


def cohort_of(root, labels=None, **settings):
    recipe = load_recipe(str(root / "recipe.toml"), {f"cohort.{key}": v for key, v in settings.items()})
    return build_cohort(Source.open(root), labels, recipe, fixed_classes=False)


@pytest.mark.parametrize(
    ("label", "classes", "merge", "expected"),
    [
        ("NL", ["CN", "AD"], {}, "CN"),
        ("dementia", ["CN", "AD"], {}, "AD"),
        ("LMCI", ["CN", "MCI"], {}, "MCI"),
        ("lmci", ["EMCI", "LMCI"], {}, "LMCI"),
        ("EMCI", ["CN", "impaired"], {"impaired": ["MCI", "AD"]}, "impaired"),
        ("0,5", ["CN", "AD"], {"CN": ["0.0"], "AD": ["> 0"]}, "AD"),
        ("0", ["CN", "AD"], {"CN": ["0.0"], "AD": ["> 0"]}, "CN"),
        ("FTD", ["CN", "AD"], {}, "FTD"),
    ],
)
def test_labels_become_classes(label, classes, merge, expected):
    assert class_of(label, merge, classes) == expected


def test_conditions():
    assert [Condition.parse("Age >= 60").holds(cell) for cell in ("60", "59.9", None)] == [True, False, False]
    assert [Condition.parse("site != a|B").holds(cell) for cell in ("A", "C", None)] == [False, True, False]
    for text in ("age", "age >= old", "age > 60 and age < 80"):
        with pytest.raises(DatasetError, match="not one condition"):
            Condition.parse(text)


def test_everything_left_out_is_accounted_for(clinic):
    table = clinic / "visits.csv"
    rows = ["000,,CN,70", "001,,AD,70", "002,,,70", "003,,CN,50", "004,,FTD,70", "gone,,CN,70"]
    rows += [f"x,{session},AD,7{session}" for session in "123"]
    table.write_text("\n".join(["participant_id,session_id,diagnosis,age", *rows]))
    for session, verdict in zip("123", ("fail", "warn", "pass"), strict=True):
        add_scan(clinic, f"sub-x_ses-{session}", "AD", verdict=verdict)
    cohort = cohort_of(clinic, table, select=["age >= 60"])
    assert [member.scan for member in cohort.members] == [
        Scan("sub-000"),
        Scan("sub-001"),
        Scan("sub-x_ses-2"),
    ]
    assert len(cohort.left_out.pop("scan without a row")) == 27
    assert cohort.left_out == {
        "row without a scan": ["sub-gone"],
        "no diagnosis": ["sub-002"],
        "not age >= 60": ["sub-003"],
        "label is not one of the classes": ["sub-004"],
        "failed QC": ["sub-x_ses-1"],
        "later scan of a person": ["sub-x_ses-3"],
    }


def test_classes_come_from_another_column_or_a_sidecar(clinic):
    assert cohort_of(clinic, label_column="Site").classes == ("A", "B")
    assert cohort_of(clinic, label_column="age", merge={"young": ["< 70"], "old": [">= 70"]}).classes == (
        "young",
        "old",
    )
    assert len(cohort_of(clinic, select=["field_strength == 1.5"]).members) == 7
    assert len(cohort_of(clinic, select=["scan != sub-000|sub-001"]).members) == 30


def test_unusable_labels_are_explained(clinic):
    with pytest.raises(DatasetError, match=r"no column 'group' \(found: age, diagnosis"):
        cohort_of(clinic, label_column="group")
    with pytest.raises(DatasetError, match=r"gives: CN \(16\)"):
        cohort_of(clinic, select=["diagnosis == CN"])


def test_matching_finds_the_most_pairs_within_the_limit():
    # Pairing the two who are both 72 would leave the patient of 75 alone.
    labels, ages = ["AD"] * 3 + ["CN"] * 4, [72, 75, 80, 72, 69, 80, 90]
    assert match_groups(labels, ages, list("FFFFFMF"), years=3) == [0, 1, 3, 4]


def test_matching_can_bring_the_mean_ages_together():
    labels, ages = ["AD"] * 4 + ["CN"] * 4, [60, 70, 80, 90, 61, 69, 77, 88]
    assert len(match_groups(labels, ages, ["F"] * 8, years=3)) == 8
    assert match_groups(labels, ages, ["F"] * 8, years=3, mean_years=0.5) == [0, 1, 4, 5]


def test_a_matched_cohort_is_balanced(clinic):
    members = cohort_of(clinic, match_years=2).members
    groups = [sorted((m.sex, m.age) for m in members if m.label == name) for name in ("CN", "AD")]
    assert 0 < len(groups[0]) < 16
    assert all(a[0] == b[0] and abs(a[1] - b[1]) <= 2 for a, b in zip(*groups, strict=True))


@pytest.mark.parametrize(
    ("rule", "dropped", "kept"),
    [
        ("diagnosis != MCI", "LMCI", "AD"),
        ("diagnosis == CN|AD", "EMCI", "Dementia"),
        ("diagnosis != LMCI", "LMCI", "EMCI"),
        ("sex != female", "F", "M"),
        ("participant_id != 007", "sub-007", "sub-7"),
    ],
)
def test_selection_reads_values_as_the_tables_do(rule, dropped, kept):
    assert (Condition.parse(rule).holds(dropped), Condition.parse(rule).holds(kept)) == (False, True)


def test_controls_are_never_the_positive_class(clinic, tmp_path):
    words = {"CN": "Nondemented", "AD": "Demented"}
    rows = [f"{m.scan.participant_id},{words[m.label]}" for m in cohort_of(clinic).members]
    (tmp_path / "labels.csv").write_text("\n".join(["participant_id,diagnosis", *rows]))
    assert cohort_of(clinic, tmp_path / "labels.csv").classes == ("Nondemented", "Demented")


def test_a_column_of_measurements_is_not_taken_for_classes(clinic):
    with pytest.raises(DatasetError, match=r"holds \d different numbers"):
        cohort_of(clinic, label_column="age", select=["scan == " + "|".join(f"sub-00{n}" for n in range(7))])


def test_children_train_no_model(clinic):
    rows = read_tsv(clinic / "participants.tsv")
    write_tsv(clinic / "participants.tsv", [rows[0] | {"age": 17.9}, rows[1] | {"age": None}, *rows[2:]])
    assert cohort_of(clinic).left_out == {"under 18": ["sub-000"]}
