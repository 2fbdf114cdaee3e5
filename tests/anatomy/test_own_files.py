"""Users' atlases and edited masks, through the command."""

import os
import shutil

import nibabel as nib
import numpy as np
import pytest

from adflow.anatomy.atlas import check_atlases, read_atlas
from adflow.anatomy.edited_mask import edited_brain
from adflow.bids import names
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.engines.atlas_labels import atlas_labels
from adflow.errors import DatasetError, ScanError
from adflow.imaging import template
from adflow.imaging.grid import Grid
from adflow.imaging.image import Image, load_image, save_image
from adflow.imaging.resample import resample
from tests.datasets import Result, adflow_here, demo_head, make_dataset
from tests.scoring import dice, undescribed_columns, validator_errors

LEFT, OUTSIDE = 70_000, 5


def write_atlas(folder, name="my_atlas", shift=0):
    """The left hippocampus and its neighbours at 2 mm, stored right to left, on a labelled background."""
    grid = Grid.upright((91, 109, 91), (90, -126, -72), (-2, 2, 2))
    regions = resample(template.load_atlas(), grid, mode="nearest").data
    labels = np.select([regions == 99, regions > 0], [LEFT, 1], OUTSIDE).astype(np.int32)
    affine = nib.affines.from_matvec(np.eye(3), [shift, 0, 0]) @ grid.affine
    rows = zip((1, OUTSIDE, LEFT), ("Rest", "Air", "=Left hippocampus"), strict=True)
    write_tsv(folder / f"{name}.tsv", [{"Name": name, "Index": index} for index, name in rows])
    return save_image(Image(labels, affine), folder / f"{name}.nii.gz")


@pytest.fixture
def finished(demo_run, tmp_path):
    return Result(
        demo_run.bids, shutil.copytree(demo_run.out, tmp_path / "out", copy_function=os.link), demo_run.scan
    )


def test_an_atlas_is_added_to_a_finished_scan_and_stays(finished, tmp_path):
    before = finished.path(names.REGIONS).stat().st_ino
    for atlas in (write_atlas(tmp_path), write_atlas(tmp_path, "other")):
        done = adflow_here(finished.bids, finished.out, "participant", "--atlas", atlas)
        assert done.returncode == 0, done.stdout + done.stderr
    assert finished.path(names.REGIONS).stat().st_ino == before
    labels = finished.image("desc-myatlas_dseg.nii.gz")
    assert set(np.unique(labels.data)) == {0, 1, LEFT}
    assert dice(labels.data == LEFT, finished.image(names.REGIONS).data == 99) > 0.7
    _, row = read_tsv(finished.path("desc-myatlas_dseg.tsv"))
    assert float(row["volume_ml"]) == pytest.approx((labels.data == LEFT).sum() / 1000, abs=1e-3)
    assert 0.7 < float(row["gm_ml"]) / float(row["volume_ml"]) < 1
    assert adflow_here(finished.bids, finished.out, "group").returncode == 0
    assert undescribed_columns(finished.out) == {}
    assert (
        read_tsv(finished.out / "group_desc-myatlas_volumes.tsv")[0]["=left_hippocampus_ml"]
        == row["volume_ml"]
    )
    write_tsv(finished.out / names.RATINGS, [{"scan": finished.scan.name, "verdict": "warn"}])
    assert validator_errors(finished.out) == []


def test_derivatives_in_another_space_are_registered_for_the_atlas(finished, tmp_path):
    finished.path(names.transform("T1w", names.MNI)).rename(
        finished.path(names.transform("T1w", names.IXI549))
    )
    atlases = [write_atlas(tmp_path)]
    atlas_labels(
        finished.path(names.QC), finished.out, finished.scan, names.IXI549, atlases, tmp_path / "work"
    )
    labels = load_image(tmp_path / "work/desc-myatlas_dseg.nii.gz")
    assert dice(labels.data == LEFT, finished.image(names.REGIONS).data == 99) > 0.7


@pytest.mark.parametrize("name", ["Right-Hippocampus", "Hippocampus_R", "HIP-head-l-rh", "RightHippocampus"])
def test_an_atlas_with_its_sides_swapped_is_refused(tmp_path, name):
    file = write_atlas(tmp_path)
    (tmp_path / "my_atlas.tsv").write_text(f"index\tname\n1\tRest\n{LEFT}\t{name}\n")
    with pytest.raises(DatasetError, match=rf"other side than their name says: 1 \({name}\)"):
        read_atlas(file)


def test_templateflows_names_are_understood_and_an_absent_region_is_named(tmp_path):
    for name in ("tpl-MNI152NLin6Asym_atlas-HO_dseg", "Schaefer_order_FSLMNI152_1mm"):
        with pytest.raises(DatasetError, match=r"says that it is in \w*MNI152\w* space"):
            read_atlas(write_atlas(tmp_path, name))
    file = write_atlas(tmp_path, f"tpl-{names.MNI}_res-01_atlas-HO_dseg")
    table = file.with_name(file.name.replace(".nii.gz", ".tsv"))
    table.unlink()
    rows = f"index\tname\n0\tBackground\n1\tRest\n2\tPineal\n{LEFT}\tLH_Hippocampus\n"
    table.with_name(table.name.replace("_res-01", "")).write_text(rows)
    assert read_atlas(file).regions == {1: "Rest", LEFT: "LH_Hippocampus"}
    (notice,) = check_atlases((file,))
    assert "no voxel" in notice and "1 (Pineal)" in notice


def test_an_atlas_that_cannot_be_right_is_refused(tmp_path):
    fractions = save_image(template.load_brain(), tmp_path / "fractions.nii")
    unnamed = write_atlas(tmp_path, "unnamed")
    write_tsv(tmp_path / "unnamed.tsv", [{"index": 1, "name": "Rest"}])
    for file, cause in (
        (write_atlas(tmp_path, "shifted", shift=90), "miss the brain"),
        (write_atlas(tmp_path, "regions"), "is in use"),
        (fractions, "whole numbers"),
        (unnamed, f"no name for the label {LEFT}"),
        (tmp_path / "absent.nii", "missing or damaged"),
    ):
        with pytest.raises(DatasetError, match=cause):
            check_atlases((file,))
    assert read_atlas(write_atlas(tmp_path)).regions == {1: "Rest", LEFT: "=Left hippocampus"}


def test_an_atlas_is_read_again_when_it_or_its_table_has_changed(tmp_path):
    file = write_atlas(tmp_path)
    first = read_atlas(file)
    assert read_atlas(file) is first
    write_tsv(tmp_path / "my_atlas.tsv", [{"index": 1, "name": "Other"}, {"index": LEFT, "name": "Left"}])
    renamed = read_atlas(file)
    assert renamed.regions == {1: "Other", LEFT: "Left"}
    save_image(Image(np.minimum(first.labels, 1), first.grid.affine), file)
    assert read_atlas(file).regions == {1: "Other"}
    assert len({first.digest, renamed.digest, read_atlas(file).digest}) == 3


@pytest.mark.parametrize(
    ("data", "affine", "kept_bytes", "cause"),
    [
        (np.ones((4, 4, 4), np.uint8), np.eye(4), 400, "missing or damaged"),
        (np.ones((4, 4, 4, 2), np.uint8), np.eye(4), None, "one 3D volume"),
        (np.ones((4, 4, 4), np.complex64), np.eye(4), None, "real numbers"),
        (np.ones((4, 4, 4), np.uint8), None, None, "which side is left"),
    ],
)
def test_an_unreadable_atlas_or_mask_is_refused_with_the_cause(tmp_path, data, affine, kept_bytes, cause):
    (file := tmp_path / "own.nii").write_bytes(nib.Nifti1Image(data, affine).to_bytes()[:kept_bytes])
    with pytest.raises(DatasetError, match=f"^The atlas own.nii .*{cause}"):
        read_atlas(file)
    with pytest.raises(ScanError, match=f"^its edited mask own.nii .*{cause}"):
        edited_brain(Image(np.ones((4, 4, 4)), np.eye(4)), file)


def test_an_edited_mask_is_used_as_drawn(demo_run, tmp_path):
    head, scan = demo_head(2), demo_run.scan
    mask = resample(demo_run.image(names.BRAIN_MASK), head.grid, mode="nearest")
    mask.data[40:44, 50:54, 55:59] = 0
    stored = nib.Nifti1Image(mask.data, mask.affine).as_reoriented([[1, -1], [0, 1], [2, 1]])
    (masks := tmp_path / "masks").mkdir()
    stored.to_filename(masks / f"{scan.name}_{names.BRAIN_MASK}")
    result = Result(make_dataset(tmp_path / "bids", {scan.name: head}), tmp_path / "out", scan)
    options = ["--masks", masks, "--model", "none"]
    done = adflow_here(result.bids, result.out, "participant", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    assert np.array_equal(result.image(names.BRAIN_MASK).data, mask.data)
    assert "edited by hand" in (result.out / "logs/CITATION.md").read_text()
    assert "already done" in adflow_here(result.bids, result.out, "participant", "--model", "none").stdout


def test_a_mask_of_another_scan_is_refused(tmp_path):
    with pytest.raises(ScanError, match="not on the scan's grid"):
        edited_brain(demo_head(3), save_image(template.load_mask(), tmp_path / "mask.nii"))
