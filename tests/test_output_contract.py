"""The demo's output against the example tree in ``bids_derivatives/``, which ``make generated`` rewrites."""

import json
import re

import pytest
from bids import BIDSLayout

from adflow.bids import names
from adflow.bids.tsv import read_tsv
from tests.datasets import REPOSITORY
from tests.scoring import validator_errors

EXAMPLE = REPOSITORY / "bids_derivatives"


def files(root):
    paths = (path.relative_to(root) for path in root.rglob("*") if path.is_file())
    # Run folders are named by time.
    return sorted(path for path in paths if "runs" not in path.parts)


def test_a_run_writes_the_files_of_the_example(demo_run):
    assert files(demo_run.out) == files(EXAMPLE)


def about(number):
    return pytest.approx(float(number), rel=0.02, abs=0.03)


def portable(sidecar, number=float):
    """Without what differs between machines: the libraries' versions, and the digest of computed voxels."""
    text = re.sub(
        r"[\w.+]+(?= \[@)", lambda word: "" if word[0][0].isdigit() else word[0], sidecar.read_text("utf-8")
    )
    return json.loads(text, parse_float=number) | {"MaskDigest": None}


def test_sidecars_match(demo_run):
    for file in filter(lambda file: file.suffix == ".json", files(EXAMPLE / "sub-colin27")):
        assert portable(demo_run.out / "sub-colin27" / file) == portable(
            EXAMPLE / "sub-colin27" / file, about
        ), file
    for file in EXAMPLE.glob("*.json"):
        assert portable(demo_run.out / file.name) == portable(file)


def test_tables_match_in_columns_and_values(demo_run):
    for file in filter(lambda file: file.suffix == ".tsv", files(EXAMPLE)):
        for ours, example in zip(read_tsv(demo_run.out / file), read_tsv(EXAMPLE / file), strict=True):
            assert list(ours) == list(example)
            for column, cell in example.items():
                is_number = not column.endswith("digest") and cell.lstrip("-")[0].isdigit()
                expected = about(cell) if is_number else cell
                assert (float(ours[column]) if is_number else ours[column]) == expected, (file, column)


def test_the_validator_finds_no_errors(demo_run):
    assert validator_errors(demo_run.out) == []


def test_pybids_can_query_the_output(demo_run):
    layout = BIDSLayout(demo_run.out, is_derivative=True)
    (file,) = layout.get(space=names.MNI, label="GM", desc="mod", suffix="probseg", extension=".nii.gz")
    assert file.path == str(demo_run.path(names.tissue_map("GM", names.MNI, modulated=True)))
    assert file.get_metadata()["Sources"] == ["bids:raw:sub-colin27/anat/sub-colin27_T1w.nii.gz"]


def test_a_scan_takes_at_most_50_mb(demo_run):
    assert sum((demo_run.out / file).stat().st_size for file in files(demo_run.out)) < 50e6
