"""Ratings and edited masks, through the participant and group levels with a stand-in for the arithmetic."""

from dataclasses import replace

import pytest

from adflow.bids import names
from adflow.bids.names import Scan
from adflow.bids.provenance import read_provenance
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.errors import DatasetError
from adflow.files import write_text
from adflow.models.source import Source
from adflow.run.group import run_group
from adflow.run.participant import run_participants
from adflow.study.rating_files import Rating, read_ratings
from adflow.study.ratings import read_result
from tests.datasets import make_dataset
from tests.run.stand_in import SCAN, stand_in_settings

SECOND = Scan("sub-02")


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """Of a finished run on two people."""
    settings = stand_in_settings(tmp_path, monkeypatch)
    make_dataset(settings.bids_dir, {SECOND.name: b"second"})
    run_participants(settings)
    (tmp_path / "processed").unlink()
    return settings


def rate(settings, *rows):
    lines = ["scan\tverdict\treason\tfingerprint", *("\t".join(row) for row in rows), ""]
    return write_text(settings.out_dir / "ratings.tsv", "\n".join(lines))


def verdict(settings):
    return read_result(settings.out_dir, SCAN).verdict


def processed(settings, **changes):
    """The scans whose images a run makes."""
    record = write_text(settings.bids_dir.with_name("processed"), "")
    assert not any(outcome.error for outcome in run_participants(replace(settings, **changes)))
    return record.read_text().split()


def test_a_rating_overrules_the_verdict_in_tables_and_models_and_is_never_written(settings, capsys):
    file = rate(settings, ("sub-01", "fail", "ringing"), ("sub-99", "pass"))
    before = file.read_bytes()
    run_group(settings)
    first, second = read_tsv(settings.out_dir / "group_qc.tsv")
    assert (first["verdict"], first["automatic_verdict"], second["verdict"]) == ("fail", "pass", "pass")
    assert first["reasons"].startswith("rated fail: ringing")
    assert read_tsv(settings.out_dir / "group_predictions.tsv")[0]["status"] == "failed_qc"
    assert [Source.open(settings.out_dir).failed_qc(scan) for scan in (SCAN, SECOND)] == [True, False]
    assert "name no scan: 1 (sub-99)" in capsys.readouterr().out
    assert processed(settings, overwrite=True) == [SCAN.name, SECOND.name]
    assert (verdict(settings), file.read_bytes()) == ("fail", before)


def test_only_a_rating_that_changes_whether_a_scan_is_usable_reruns_its_prediction(settings):
    for rows, due in (
        ([("01", "fail"), ("02", "warn")], [True, False]),
        ([], [True, False]),
        ([], [False] * 2),
    ):
        rate(settings, *rows)
        assert [not outcome.skipped for outcome in run_participants(settings)] == due
    assert not settings.bids_dir.with_name("processed").exists()


@pytest.mark.parametrize("from_the_page", [False, True])
def test_a_rating_lapses_when_the_input_changes(settings, capsys, from_the_page):
    fingerprint = read_provenance(settings.out_dir, SCAN).fingerprint if from_the_page else ""
    rate(settings, ("sub-01", "fail", "moved", fingerprint))
    assert verdict(settings) == "fail"
    make_dataset(settings.bids_dir, {SCAN.name: b"scanned again"})
    for overwrite in (False, True):
        run_participants(replace(settings, overwrite=overwrite))
        assert verdict(settings) == "pass"
        assert "its rating, fail, is not used: the scan's input has changed" in capsys.readouterr().out
    rate(settings, ("sub-01", "fail", "moved again"))
    assert verdict(settings) == "fail"


@pytest.mark.parametrize(
    ("qc", "expected"),
    [
        ({"cut_cm2": 50}, "pass"),
        ({"largest_voxel_mm": 5}, "fail"),
        ({"t1_contrast": -0.5}, "fail"),
        ({"images_withheld": "yes"}, "fail"),
    ],
)
def test_a_rating_cannot_pass_thick_slices_a_wrong_contrast_or_withheld_images(settings, qc, expected):
    write_tsv(SCAN.path(settings.out_dir, names.QC), [{"verdict": "fail", "reasons": "why"} | qc])
    rate(settings, ("sub-01", "pass"))
    result = read_result(settings.out_dir, SCAN)
    assert (result.verdict, bool(result.rating_notice)) == (expected, expected == "fail")


def sign(settings, name, *rows):
    lines = ["scan\tverdict\trater\ttime\treason", *("\t".join(row) for row in rows), ""]
    write_text(settings.out_dir / name, "\n".join(lines))


def test_each_raters_latest_row_counts_and_the_worse_verdict_until_it_is_settled(settings, capsys):
    sign(
        settings,
        "ratings_b.tsv",
        ("01", "fail", "AN", "2026-01-01T10:00Z"),
        ("02", "fail", "AN", "2026-01-01"),
    )
    sign(
        settings,
        "ratings_a.tsv",
        ("01", "pass", "an", "2026-01-01T09:30-01:00"),
        ("02", "", "AN", "2026-01-02"),
    )
    agreed, removed = (read_result(settings.out_dir, scan) for scan in (SCAN, SECOND))
    assert (agreed.verdict, agreed.rated, removed.verdict, removed.rated) == (
        "pass",
        "rated pass by an",
        "pass",
        "",
    )
    sign(settings, "ratings (1).tsv", ("01", "warn", "BO", "2025-01-01", "noisy"))
    write_text(settings.out_dir / "ratings.csv", "scan,verdict\n01,fail\n")
    run_group(settings)
    row, said = read_tsv(settings.out_dir / "group_qc.tsv")[0], capsys.readouterr().out
    assert row["verdict"] == "warn"
    assert row["reasons"].startswith("the raters disagree; rated warn by BO: noisy; rated pass by an")
    for part in ("(ratings (1).tsv, ratings_a.tsv, ratings_b.tsv)", "(ratings.csv)", "counts: 1 (sub-01)"):
        assert part in said
    rate(settings, ("01", "pass"))
    run_group(settings)
    assert (verdict(settings), read_result(settings.out_dir, SCAN).disputed) == ("pass", False)
    assert "overrules another rating: 1 (sub-01)" in capsys.readouterr().out


def test_a_second_download_without_raters_counts_as_a_rater_of_its_own(settings):
    rate(settings, ("02", "pass"))
    write_text(settings.out_dir / "ratings (1).tsv", "scan\tverdict\n01\tfail\n02\tfail\n")
    assert [read_result(settings.out_dir, scan).rated for scan in (SCAN, SECOND)] == [
        "rated fail by ratings (1).tsv",
        "rated pass",
    ]


def test_all_typed_rows_lapse_with_the_input_and_none_then_settles_it(settings):
    rate(settings, ("01", "pass"))
    sign(settings, "ratings_a.tsv", ("01", "fail", "AN"))
    make_dataset(settings.bids_dir, {SCAN.name: b"scanned again"})
    run_participants(settings)
    assert not read_result(settings.out_dir, SCAN).rated
    sign(settings, "ratings_b.tsv", ("01", "warn", "BO"))
    assert read_result(settings.out_dir, SCAN).rated == "rated warn by BO"


def test_ratings_are_read_as_spreadsheets_save_them(tmp_path):
    text = "My ratings;;\r\nScan;Verdict;Reason\r\n\r\nsub-01_T1w.nii.gz; FAIL ;'=flou, très\r\n02;;\r\n"
    (tmp_path / "ratings.tsv").write_bytes(text.encode("utf-16"))
    assert read_ratings(tmp_path) == {SCAN: [Rating("fail", "=flou, très")]}


@pytest.mark.parametrize("rows", [[("sub-01", "good")], [("sub-01", "pass"), ("01", "fail")]])
def test_an_unclear_rating_stops_the_run_by_its_line(settings, rows):
    rate(settings, *rows)
    for level in (run_participants, run_group):
        with pytest.raises(DatasetError, match=rf"ratings\.tsv, line {len(rows) + 1}"):
            level(settings)


def test_an_edited_mask_redoes_its_scan_once_and_is_remembered(settings, tmp_path):
    masks = write_text(tmp_path / "masks" / f"{SCAN.name}_{names.BRAIN_MASK}", "edited").parent
    write_text(
        SECOND.path(masks, names.BRAIN_MASK), SECOND.path(settings.out_dir, names.BRAIN_MASK).read_text()
    )
    assert [processed(settings, masks_dir=folder) for folder in (masks, masks, None)] == [[SCAN.name], [], []]
    processed(settings, overwrite=True)
    assert "edited_mask" in read_provenance(settings.out_dir, SCAN).settings
    make_dataset(settings.bids_dir, {SCAN.name: b"scanned again"})
    assert processed(settings) == [SCAN.name]
    assert "edited_mask" not in read_provenance(settings.out_dir, SCAN).settings


def test_a_mask_of_the_scan_that_was_replaced_is_not_used(settings, tmp_path):
    masks = write_text(tmp_path / "masks" / f"{SCAN.name}_{names.BRAIN_MASK}", "edited").parent
    write_text(SECOND.path(masks, names.BRAIN_MASK), "second")  # a copy of adflow's own
    settings = replace(settings, masks_dir=masks)
    assert processed(settings) == [SCAN.name]
    make_dataset(settings.bids_dir, {SCAN.name: b"first again", SECOND.name: b"second again"})
    for overwrite in (True, False):
        edited, copied = run_participants(replace(settings, overwrite=overwrite))
        assert "was replaced after" in edited.error and not copied.error
        assert "edited_mask" not in read_provenance(settings.out_dir, SECOND).settings


def test_a_copy_of_adflows_own_mask_undoes_an_edit(settings, tmp_path):
    for content in ("edited", "first"):
        masks = write_text(SCAN.path(tmp_path / "masks", names.BRAIN_MASK), content).parents[2]
        assert [processed(settings, masks_dir=masks) for _ in range(2)] == [[SCAN.name], []]
    assert "edited_mask" not in read_provenance(settings.out_dir, SCAN).settings


def test_the_table_of_an_atlas_that_no_scan_has_any_more_is_removed(settings):
    stale = write_tsv(settings.out_dir / "group_desc-old_volumes.tsv", [SCAN.columns])
    write_text(stale.with_suffix(".json"), '{"atlas_digest": {}}')
    users = write_text(settings.out_dir / "group_desc-mine_volumes.tsv", "my own table")
    run_group(settings)
    assert (stale.exists(), users.exists()) == (False, True)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_mask_that_was_edited_in_place_is_neither_ignored_nor_destroyed(settings, tmp_path, overwrite):
    mask = write_text(SCAN.path(settings.out_dir, names.BRAIN_MASK), "edited")
    assert "--masks" in run_participants(replace(settings, overwrite=overwrite))[0].error
    assert mask.read_text() == "edited"
    mask.rename(write_text(tmp_path / "masks" / mask.name, ""))
    assert processed(settings, masks_dir=tmp_path / "masks") == [SCAN.name]


def test_a_folder_without_masks_or_the_output_folder_is_refused(settings, tmp_path):
    misnamed = write_text(tmp_path / "masks/sub-01_mask.nii.gz", "edited").parent
    for folder in (misnamed, tmp_path / "absent", settings.out_dir):
        with pytest.raises(DatasetError, match="mask"):
            run_participants(replace(settings, masks_dir=folder))
