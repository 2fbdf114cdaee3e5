"""Conditions and formulas mean what the user meant, or are refused."""

import pytest

from adflow.bids.names import Scan
from adflow.cli.app import main
from adflow.cohort.conditions import Condition
from adflow.errors import DatasetError
from adflow.study.table import Study
from tests.reports import synthetic
from tests.stats.cohorts import design_of, people_with


@pytest.fixture
def folder(tmp_path):
    folder = synthetic.Study(tmp_path)
    for name in ("sub-1_ses-M00", "sub-1_ses-M12", "sub-2_ses-M00"):
        folder.add_tables(name, "fail" if name == "sub-1_ses-M00" else "pass")
    row = {"site": "NL", "health": "good", "years": 12, "field_strength": None}
    folder.write_participants([row | {"participant_id": f"sub-{number}"} for number in (1, 2, 3)])
    return folder


def opened(folder):
    return Study.open(folder.out, map(Scan, ("sub-1_ses-M00", "sub-1_ses-M12", "sub-2_ses-M00")), folder.bids)


def test_everyone_is_accounted_for_and_a_finding_lasts_only_for_the_first_visit(folder):
    selected = opened(folder).with_findings(["health"]).select([Condition.parse("health == good")])
    assert [row.scan.name for row in selected.rows] == ["sub-2_ses-M00"]
    assert selected.left_out == {
        "failed automatic quality control": ["sub-1_ses-M00"],
        "not health == good": ["sub-1_ses-M12"],
    }


def test_a_blank_cell_does_not_hide_the_sidecars_value(folder):
    assert {row.cells["field_strength"] for row in opened(folder).rows} == {"3"}


@pytest.mark.parametrize("text", ["participant_id != 2|O1", "scan != sub-1", "scan != sub-2_ses-M12"])
def test_an_exclusion_that_names_nobody_is_refused(folder, text):
    with pytest.raises(DatasetError, match="is to be left out"):
        opened(folder).select([Condition.parse(text)])


def test_someone_without_a_scan_may_be_excluded_and_a_site_is_no_diagnosis(folder, caplog):
    assert len(opened(folder).select([Condition.parse("participant_id != 3")]).rows) == 2
    assert not opened(folder).select([Condition.parse("site == CN")]).rows
    assert "No scan has the site CN" in caplog.text


@pytest.mark.parametrize(
    ("formula", "complaint"),
    [("site + helth", "no column 'helth'"), ("site + years", "I(years)"), ("site + I(years)", "")],
)
def test_a_dry_run_checks_the_formula_before_there_are_results(folder, tmp_path, capsys, formula, complaint):
    status = main([str(folder.bids), str(tmp_path / "new"), "group", "--formula", formula, "--dry-run"])
    assert status == bool(complaint) and complaint in capsys.readouterr().err
    assert not list(tmp_path.glob("new*"))


def test_only_a_site_or_scanner_is_a_block_and_only_a_diagnosis_has_adnis_spellings():
    people = [
        person
        | {"apoe_code": n // 2 % 5, "country": ("NL", "CN")[n // 5 % 2], "dx": ("EMCI", "LMCI", "NL")[n % 3]}
        for n, person in enumerate(people_with(60))
    ]
    design = design_of(people, formula="dx + apoe_code + country + site")
    assert design.site(design.contrasts[0]).column == "site"
    assert [coding.levels for coding in design.sample.codings.values()][::2] == [["CN", "MCI"], ["CN", "NL"]]
    stages = design_of(people, [Condition.parse("dx == EMCI|LMCI")], formula="dx + apoe_code")
    assert (stages.contrasts[0].name, stages.site(stages.contrasts[0])) == ("LMCI − EMCI", None)
