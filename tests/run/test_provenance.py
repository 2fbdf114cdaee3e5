"""Every result knows what made it, and nothing is mixed or replaced unnoticed."""

import shutil
from dataclasses import replace

import pytest

from adflow.bids import names
from adflow.bids.names import Scan
from adflow.bids.provenance import read_provenance
from adflow.bids.raw import Selection, find_by_participant
from adflow.bids.tsv import read_tsv
from adflow.errors import DatasetError
from adflow.files import read_json, write_json, write_text
from adflow.run import guards
from adflow.run.group import run_group
from adflow.run.participant import run_participants
from adflow.run.person import Report
from adflow.stats.analysis.options import Analysis
from adflow.study.ratings import read_result
from adflow.workflows.stages import IMAGES_REVISION
from tests.cluster_node import snapshot
from tests.datasets import make_dataset
from tests.run.stand_in import SCAN, stand_in_settings

SECOND = Scan("sub-02")


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """Of a finished run on two people."""
    settings = stand_in_settings(tmp_path, monkeypatch)
    make_dataset(settings.bids_dir, {SECOND.name: b"second"})
    run_participants(settings)
    return settings


def only(settings, *people, **changes):
    return replace(settings, selection=Selection(people), **changes)


def redone(settings):
    return [outcome.name.split("_T1w")[0] for outcome in run_participants(settings) if not outcome.skipped]


def as_released(out_dir, scan, version):
    """Leave of a scan's record, and of the folder's, what releases up to 0.2.0 wrote."""
    file = scan.path(out_dir, names.sidecar(names.QC))
    write_json(file, {"SoftwareVersion": version, "Fingerprint": read_json(file)["Fingerprint"]})
    file = scan.path(out_dir, names.sidecar(names.PREDICTIONS))
    write_json(file, {"SoftwareVersion": version, "Fingerprint": read_json(file)["Fingerprint"]})
    description = read_json(out_dir / names.DESCRIPTION)
    description["GeneratedBy"][0].pop("MethodRevision", None)
    write_json(out_dir / names.DESCRIPTION, description)
    (out_dir / "logs/methods.json").unlink(missing_ok=True)


def group_qc(settings):
    run_group(settings)
    return {row["scan"]: row for row in read_tsv(settings.out_dir / "group_qc.tsv")}


@pytest.mark.parametrize("options", [{}, {"dry_run": True}, {"overwrite": True}])
def test_a_run_that_would_add_to_an_older_method_stops_before_it_writes(settings, options):
    as_released(settings.out_dir, SECOND, "0.1.0")
    make_dataset(settings.bids_dir, {"sub-03": b"third"})
    before = sorted(settings.out_dir.rglob("*"))
    with pytest.raises(
        DatasetError, match=r"sub-03.*sub-02 was made by adflow 0\.1\.0.*--upgrade.*new folder"
    ):
        run_participants(only(settings, "03", **options))
    assert sorted(settings.out_dir.rglob("*")) == before


def test_overwriting_every_scan_leaves_one_method(settings):
    as_released(settings.out_dir, SECOND, "0.2.0")
    assert redone(replace(settings, overwrite=True)) == [SCAN.name, SECOND.name]


def test_an_upgrade_does_not_add_to_a_newer_method(settings):
    as_released(settings.out_dir, SECOND, "9.0.0")
    file = SECOND.path(settings.out_dir, names.sidecar(names.QC))
    write_json(file, read_json(file) | {"MethodRevision": IMAGES_REVISION + 1})
    make_dataset(settings.bids_dir, {"sub-03": b"third"})
    with pytest.raises(DatasetError, match="a newer method"):
        run_participants(replace(settings, upgrade=True))


def test_older_results_stay_until_an_upgrade_redoes_just_them(settings, capsys):
    as_released(settings.out_dir, SECOND, "0.2.0")
    before = snapshot(settings.out_dir / SECOND.folder)
    assert (redone(settings), snapshot(settings.out_dir / SECOND.folder)) == ([], before)
    assert "--upgrade" in capsys.readouterr().out
    assert redone(replace(settings, upgrade=True)) == [SECOND.name]
    assert read_provenance(settings.out_dir, SECOND).revision == IMAGES_REVISION
    make_dataset(settings.bids_dir, {"sub-03": b"third"})
    assert redone(settings) == ["sub-03"]
    assert "0.2.0" not in (settings.out_dir / "logs/CITATION.md").read_text()


def test_an_older_result_that_cannot_be_upgraded_does_not_stop_runs_for_ever(settings):
    for scan in (SCAN, SECOND):
        as_released(settings.out_dir, scan, "0.2.0")
    shutil.rmtree(settings.bids_dir / SECOND.name)
    assert redone(replace(settings, upgrade=True)) == [SCAN.name]
    make_dataset(settings.bids_dir, {"sub-03": b"third"})
    assert redone(settings) == ["sub-03"]


def test_a_mixed_folder_is_listed_and_credited_but_never_pooled(settings):
    as_released(settings.out_dir, SCAN, "0.1.0")
    as_released(settings.out_dir, SECOND, "0.2.0")
    rows = group_qc(settings).values()
    assert [(row["adflow_version"], row["method_revision"]) for row in rows] == [
        ("0.1.0", "0"),
        ("0.2.0", "1"),
    ]
    for file in ("logs/CITATION.md", "group.html"):
        text = (settings.out_dir / file).read_text()
        assert all(
            f"For 1 of the 2 scans, T1-weighted scans were processed with adflow 0.{n}.0" in text
            for n in "12"
        )
    assert "different methods" in text
    write_text(settings.bids_dir / "participants.tsv", "participant_id\tdiagnosis\nsub-01\tAD\nsub-02\tCN\n")
    with pytest.raises(DatasetError, match="different methods"):
        run_group(replace(settings, analysis=Analysis(label_column="diagnosis")))


def test_the_methods_text_describes_the_results_and_not_the_latest_run(settings):
    citation = settings.out_dir / "logs/CITATION.md"
    run_participants(only(settings, "01", skull_strip="skip"))
    expected = ["Made.", "For some scans, Stripping: auto.", "For some scans, Stripping: skip."]
    assert citation.read_text().split("\n\n")[:3] == expected
    run_group(settings)
    run_participants(only(settings, "01", skull_strip="skip"))
    assert "For 1 of the 2 scans, Stripping: skip." in citation.read_text()
    assert "Of 2 scans from 2 people" in citation.read_text()
    run_participants(only(settings, "02", skull_strip="skip"))
    assert citation.read_text().startswith("Made.\n\nStripping: skip.\n\n## Quality control")
    assert "Of 2 scans" not in citation.read_text()


@pytest.mark.parametrize("version", [None, "0.2.0"])
def test_a_replaced_scan_is_an_error_at_the_group_level_and_nothing_is_deleted(settings, version):
    for scan in (SCAN, SECOND) if version else ():
        as_released(settings.out_dir, scan, version)
    make_dataset(settings.bids_dir, {SCAN.name: b"another person"})
    before = snapshot(settings.out_dir / SCAN.folder)
    rows = group_qc(settings)
    assert [row["verdict"] for row in rows.values()] == ["error", "pass"]
    assert "replaced" in rows[SCAN.name]["reasons"]
    assert [row["scan"] for row in read_tsv(settings.out_dir / "group_volumes.tsv")] == [SECOND.name]
    assert snapshot(settings.out_dir / SCAN.folder) == before


def test_results_of_a_renamed_session_are_named_and_left_out(settings, capsys):
    old, new = "sub-03_ses-a", "sub-03_ses-b"
    make_dataset(settings.bids_dir, {old: b"third"})
    run_participants(settings)
    shutil.rmtree(settings.bids_dir / "sub-03")
    make_dataset(settings.bids_dir, {new: b"third"})
    run_participants(settings)
    report = Report(settings, *find_by_participant(settings.bids_dir, Selection(["03"])))
    assert ([r.scan.name for r in report.results.values()], report.leftovers()) == ([new], [Scan(old)])
    assert old not in group_qc(settings)
    assert f"no longer in the raw dataset: 1 ({old})" in capsys.readouterr().out
    assert read_result(settings.out_dir, Scan(old)).verdict == "pass"


def test_a_scan_whose_content_was_dropped_keeps_its_results(settings):
    (raw := SCAN.path(settings.bids_dir, "T1w.nii.gz")).unlink()
    raw.symlink_to("annex/absent")
    assert group_qc(settings)[SCAN.name]["verdict"] == "pass"


@pytest.mark.parametrize("people", [(), ("01",), ("07",)])
def test_another_dataset_of_the_same_name_is_refused_unless_it_is_to_overwrite(settings, tmp_path, people):
    other = make_dataset(tmp_path / "other", {SCAN.name: b"a", SECOND.name: b"b", "sub-07": b"c"})
    before = snapshot(settings.out_dir)
    with pytest.raises(DatasetError, match=r"another dataset.*--overwrite"):
        run_participants(only(settings, *people, bids_dir=other))
    assert snapshot(settings.out_dir) == before
    assert redone(only(settings, *people, bids_dir=other, overwrite=True))


def test_few_other_people_are_looked_at_but_all_that_were_named(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(guards, "_MOST_SEARCHED", 0)
    other = make_dataset(tmp_path / "other", {"sub-00": b"a", SECOND.name: b"b"})
    with pytest.raises(DatasetError, match="another dataset"):
        run_participants(only(settings, "00", "02", bids_dir=other))
    assert redone(only(settings, "00", bids_dir=other)) == ["sub-00"]


def test_work_files_are_not_kept_in_the_output_folder(settings):
    with pytest.raises(DatasetError, match="outside OUT_DIR"):
        run_participants(replace(settings, keep_work=True, work_dir=settings.out_dir / "work"))


def test_a_moved_dataset_resumes_and_a_changed_scan_is_announced(settings, tmp_path, capsys):
    moved = shutil.copytree(settings.bids_dir, tmp_path / "moved")
    assert redone(replace(settings, bids_dir=moved)) == []
    make_dataset(moved, {SCAN.name: b"scanned again"})
    assert redone(only(settings, "01", bids_dir=moved)) == [SCAN.name]
    assert "sub-01 is processed again: its input or settings changed" in capsys.readouterr().out


def test_people_may_be_staged_one_at_a_time(settings, tmp_path):
    staged = make_dataset(tmp_path / "staged", {"sub-03": b"third"})
    assert redone(replace(settings, bids_dir=staged)) == ["sub-03"]


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize(
    ("folder", "file"),
    [
        ("mine", "group_volumes.tsv"),
        ("mine", "logs/CITATION.md"),
        ("mine", "fmriprep/dataset_description.json"),
        ("bids/sourcedata", "dicom.txt"),
        ("bids/derivatives", "freesurfer/fsaverage/README"),
    ],
)
def test_a_folder_with_other_peoples_files_is_refused(settings, tmp_path, folder, file, dry_run):
    write_text(tmp_path / folder / file, "the user's")
    before = sorted((tmp_path / folder).rglob("*"))
    with pytest.raises(DatasetError, match="Use a new folder"):
        run_participants(replace(settings, out_dir=tmp_path / folder, dry_run=dry_run))
    assert sorted((tmp_path / folder).rglob("*")) == before


def test_a_folder_of_a_dry_run_or_with_unrelated_files_is_used(settings, tmp_path):
    settings = replace(settings, out_dir=write_text(tmp_path / "new/slurm-1.out", "").parent)
    run_participants(replace(settings, dry_run=True))
    assert redone(settings) == [SCAN.name, SECOND.name]


def test_the_group_level_does_not_overwrite_a_users_table(settings):
    own = write_text(settings.out_dir / "group_volumes.tsv", "id\tvolume\n")
    with pytest.raises(DatasetError, match=r"group_volumes\.tsv"):
        run_group(settings)
    assert own.read_text() == "id\tvolume\n"
