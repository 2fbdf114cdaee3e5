"""A rating lapses only when the raw voxels or the user's own mask change."""

import gzip
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from adflow.bids import names
from adflow.bids.inputs import voxel_digest
from adflow.bids.provenance import read_provenance
from adflow.files import read_json, write_json, write_text
from adflow.run.participant import run_participants
from adflow.study.ratings import read_result
from adflow.workflows import stages
from tests.datasets import make_dataset
from tests.run.stand_in import SCAN, stand_in_settings


def test_the_digest_follows_the_values_and_not_how_they_are_stored(tmp_path):
    values = np.random.default_rng(0).integers(0, 999, (70, 70, 70)).astype(np.int16)
    nib.Nifti1Image(values, np.eye(4)).to_filename(first := tmp_path / "first.nii")
    (zipped := tmp_path / "zipped.nii.gz").write_bytes(gzip.compress(first.read_bytes()))
    nib.Nifti2Image(values.astype(np.float32), 2 * np.eye(4)).to_filename(resaved := tmp_path / "again.nii")
    values[-1, -1, -1] += 1
    nib.Nifti1Image(values, np.eye(4)).to_filename(changed := tmp_path / "changed.nii")
    assert voxel_digest(first) == voxel_digest(zipped) == voxel_digest(resaved) != voxel_digest(changed)


@pytest.mark.parametrize("rated_by", ["hand", "page", "0.3.0"])
@pytest.mark.parametrize("change", ["voxels", "mask"])
def test_it_outlasts_all_other_changes(tmp_path, monkeypatch, rated_by, change):
    settings = stand_in_settings(tmp_path, monkeypatch)
    monkeypatch.setattr(stages, "voxel_digest", lambda file: file.read_text().strip())
    bids, out = settings.bids_dir, settings.out_dir
    run_participants(settings)
    if rated_by == "0.3.0":
        file = SCAN.path(out, names.sidecar(names.QC))
        write_json(file, {key: value for key, value in read_json(file).items() if key != "RatedAs"})
    recorded = "" if rated_by == "hand" else read_provenance(out, SCAN).rated_input
    write_text(out / "ratings.tsv", f"scan\tverdict\treason\tfingerprint\nsub-01\tfail\tmoved\t{recorded}\n")

    def verdict_after_a_run(**options):
        before = read_provenance(out, SCAN).fingerprint
        run_participants(replace(settings, **options))
        assert read_provenance(out, SCAN).fingerprint != before
        return read_result(out, SCAN).verdict

    write_json(SCAN.path(bids, "T1w.json"), {"Manufacturer": "Siemens"})
    assert verdict_after_a_run() == "fail"
    assert verdict_after_a_run(skull_strip="force") == "fail"
    make_dataset(bids, {SCAN.name: b"first "})  # the same voxels in another file
    assert verdict_after_a_run() == "fail"
    if change == "voxels":
        make_dataset(bids, {SCAN.name: b"scanned again"})
    masks = write_text(tmp_path / "masks" / f"{SCAN.name}_{names.BRAIN_MASK}", "edited").parent
    assert verdict_after_a_run(masks_dir=masks if change == "mask" else None) == "pass"
