"""The whole command with a real SPM12, wherever MATLABCMD or SPMMCRCMD names one. It takes minutes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from nibabel.processing import resample_from_to

from adflow.bids.tsv import read_tsv
from adflow.engines.spm_program import configured_command

HEADS = Path(os.getenv("ADFLOW_TEST_DATA", Path(__file__).parents[3] / "shared" / "data")) / "heads"
SCAN = "sub-aomic/anat/sub-aomic"
PROGRAMS = Path(sys.executable).parent

pytestmark = [
    pytest.mark.skipif(not configured_command(), reason="neither MATLABCMD nor SPMMCRCMD names an SPM12"),
    pytest.mark.skipif(not HEADS.exists(), reason="ADFLOW_TEST_DATA holds no `heads` dataset"),
]


@pytest.fixture(scope="module")
def out_dir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spm") / "l'été, 1"
    options = ["--participant-label", "aomic", "--engine", "spm", "--model", "none", "--nprocs", "1"]
    command = [PROGRAMS / "adflow", HEADS, folder / "out", "participant", "-w", folder / "work", *options]
    subprocess.run(command, check=True)
    return folder / "out"


def load(root, ending):
    return nib.load(root / f"{SCAN}_{ending}.nii.gz")


def volume_ml(image):
    return image.get_fdata().sum() * abs(np.linalg.det(image.affine)) / 1000


@pytest.mark.parametrize("tissue", ["GM", "WM"])
def test_native_maps_match_a_separate_run_of_spm12(out_dir, tissue):
    ours = load(out_dir, f"label-{tissue}_probseg")
    theirs = resample_from_to(load(HEADS / "derivatives" / "spm12", f"label-{tissue}_probseg"), ours, order=1)
    first, second = ours.get_fdata() > 0.5, theirs.get_fdata() > 0.5
    assert 2 * (first & second).sum() / (first.sum() + second.sum()) > 0.95


@pytest.mark.parametrize("tissue", ["GM", "WM"])
def test_modulated_maps_are_on_parmars_grid_and_conserve_volume(out_dir, tissue):
    modulated = load(out_dir, f"space-IXI549Space_label-{tissue}_desc-mod_probseg")
    assert modulated.shape == (157, 189, 156)
    assert volume_ml(modulated) == pytest.approx(
        volume_ml(load(out_dir, f"label-{tissue}_probseg")), rel=0.02
    )


def test_the_scan_passes_qc_and_the_derivatives_validate(out_dir):
    assert read_tsv(out_dir / f"{SCAN}_qc.tsv")[0]["verdict"] == "pass"
    report = subprocess.run([PROGRAMS / "bids-validator-deno", out_dir, "--json"], capture_output=True).stdout
    assert [issue for issue in json.loads(report)["issues"]["issues"] if issue["severity"] == "error"] == []
