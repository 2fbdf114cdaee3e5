"""An analysis replaces and moves only its own files."""

import pytest

from adflow.cli.app import main
from adflow.errors import DatasetError
from adflow.files import write_json, write_text
from adflow.stats.analysis.files import AnalysisFiles
from tests.reports.synthetic import Study

OLD = ("vbm-dx.html", "vbm-dx_contrast-2_z.nii.gz", "regions-dx.tsv", "regions-dx_sites.json")
"""Beside its description, files of an analysis by 0.3.0."""
ANNOTATED = "group_regions-dx_annotated.xlsx"


def write(folder, label, name, *suffixes):
    files = AnalysisFiles.choose(folder, label, name)
    with files.replacing() as draft:
        write_json(draft.description, {"Name": name})
        for file in (draft.page, *map(draft.regions, suffixes)):
            write_text(file, name)
    return files


def write_old(folder, text="old"):
    write_json(folder / "group_vbm-dx.json", {"ResultsDigest": text})
    for name in OLD:
        write_text(folder / f"group_{name}", text)


def listed(folder):
    return sorted(file.name for file in folder.iterdir())


def test_a_new_analysis_replaces_the_files_of_the_last_and_no_others(tmp_path):
    write_old(tmp_path)
    write_text(tmp_path / ANNOTATED, "mine")
    write(tmp_path, "dx", "dx", "_cohort.tsv")
    write_text(tmp_path / "group_regions-dx_sites.tsv", "mine")
    write(tmp_path, "dx", "dx")
    assert listed(tmp_path) == [
        ANNOTATED,
        "group_regions-dx_sites.tsv",
        "group_vbm-dx.html",
        "group_vbm-dx.json",
    ]
    with pytest.raises(DatasetError, match="did not write"):
        write(tmp_path, "dx", "dx", "_sites.tsv")
    assert (tmp_path / "group_regions-dx_sites.tsv").read_text() == "mine" and len(listed(tmp_path)) == 4


def test_names_that_differ_only_in_punctuation_or_case_are_different_analyses(tmp_path):
    names = {"model1.1": "model11", "model_11": "model11", "Model11": "Model11"}
    for _ in range(2):
        pages = [write(tmp_path, label, name).page for name, label in names.items()]
    assert [page.stem[10:] for page in pages] == ["model11", "model11No2", "Model11No3"]
    assert [page.read_text() for page in pages] == list(names) and len(listed(tmp_path)) == 6


def test_the_group_level_moves_earlier_analyses_out_of_the_shared_folder(tmp_path, capsys):
    study = Study(tmp_path)
    study.add_tables("sub-1")
    write_text(study.out / ANNOTATED, "mine")
    for text, folder in (("first", study.private), ("second", study.private / "earlier-1")):
        write_old(study.out, text)
        assert main([str(study.bids), str(study.out), "group"]) == 0
        said = capsys.readouterr().out
        assert f"Moved the analysis dx to '{folder}'" in said and ANNOTATED in said
        assert [(folder / f"group_{name}").read_text() for name in OLD] == 4 * [text]
        assert [file.name for file in study.out.glob("group_*-dx*")] == [ANNOTATED]
    assert "group_vbm-dx.html" in (study.private / "group.html").read_text()
    assert "group_vbm" not in (study.out / "group.html").read_text()
