"""What is published, what counts as complete, and how models are told apart."""

import os
import shutil
from pathlib import Path

import pytest
from bids import BIDSLayout

from adflow.bids import names
from adflow.bids.names import Scan
from adflow.bids.predictions import described_models, publish_predictions, told_apart
from adflow.bids.products import IMAGES, PRODUCTS
from adflow.bids.provenance import Provenance
from adflow.bids.publish import is_complete, is_whole, publish
from adflow.bids.raw import Selection, find_t1w
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.files import write_json, write_text
from adflow.study.ratings import read_result
from adflow.workflows.stages import IMAGES_REVISION
from tests.datasets import make_dataset

SCAN, MADE = Scan("sub-01"), Provenance(1, "fingerprint")
SENTENCE = "no images were written, as the mask may include the face"


def published(folder, qc, *more):
    files = [write_text(folder / "work" / ending, "face") for ending in (names.PREPROC_T1W, *more)]
    files.append(write_tsv(folder / "work" / names.QC, [{"verdict": "fail", "reasons": None} | qc]))
    files.append(write_tsv(folder / "work" / names.REGION_VOLUMES, [{"name": "a", "volume_ml": 1}]))
    publish(folder / "out", SCAN, IMAGES, files, MADE, [Path("sub-01_T1w.nii")])
    return SCAN.path(folder / "out", names.PREPROC_T1W).exists()


@pytest.mark.parametrize(
    ("qc", "withheld"),
    [
        ({"images_withheld": "yes", "reasons": "in any words"}, True),
        ({"images_withheld": "n/a"}, True),
        ({"images_withheld": "no", "reasons": SENTENCE}, False),
        ({"reasons": f"too small; {SENTENCE}"}, True),  # as 0.2.0 wrote it
        ({"reasons": "too thick"}, False),
    ],
)
def test_the_column_withholds_images_and_removes_earlier_ones(tmp_path, qc, withheld):
    assert published(tmp_path, {"images_withheld": "no"})
    assert published(tmp_path, qc) != withheld
    assert read_result(tmp_path / "out", SCAN).images_withheld == withheld


def test_a_file_without_a_record_is_never_published(tmp_path):
    with pytest.raises(LookupError, match="desc-head_T1w"):
        published(tmp_path, {"images_withheld": "no"}, "desc-head_T1w.nii.gz")
    assert not list((tmp_path / "out").rglob("*.*"))


def test_any_truncated_file_makes_a_scan_unfinished(demo_run, tmp_path):
    out = shutil.copytree(demo_run.out, tmp_path / "out", copy_function=os.link)
    for product in (product for product in PRODUCTS if product.stage == IMAGES and not product.optional):
        file = demo_run.scan.path(out, product.in_space(names.MNI))
        content = file.read_bytes()
        for size in (0, 30, len(content) - 2, len(content)):
            file.unlink()
            file.write_bytes(content[:size])
            complete = is_complete(out, demo_run.scan, IMAGES, Provenance(IMAGES_REVISION, ""), names.MNI)
            assert complete == (size == len(content)), (file.name, size)


def test_a_truncated_json_file_is_not_whole(tmp_path):
    file = write_json(tmp_path / names.CENTILES, {"gm": {"ages": [60, 70]}})
    assert is_whole(file) and not is_whole(write_text(file, file.read_text()[:-2]))


@pytest.mark.parametrize("damaged", [b"name\tml\n", b"name\tml\n\n", b"name\tml\ngm\t6", b"name\n\xff\n"])
def test_a_table_without_a_whole_readable_row_is_not_whole(tmp_path, damaged):
    file = write_tsv(tmp_path / names.NORMS, [{"name": "gm", "ml": 600}])
    assert is_whole(file)
    file.write_bytes(damaged)
    assert not is_whole(file)


def predict(out, scan, digest, p):
    row = {"model": "m", "status": "ok", "predicted": "AD", "p_AD": p, "model_digest": digest * 16}
    publish_predictions(out, scan.path(Path(), "T1w.nii"), [row], {"m": {"Threshold": p}}, MADE)


def rows(out, scan):
    return read_tsv(scan.path(out, names.PREDICTIONS))


def listed(table):
    return [(row["model"], row["p_AD"]) for row in table]


def test_two_models_with_one_name_neither_merge_nor_replace_each_other(tmp_path):
    other = Scan("sub-02")
    for scan, digest, p in ((SCAN, "a", 0.1), (other, "a", 0.2), (SCAN, "b", 0.9)):
        predict(tmp_path, scan, digest, p)
    assert listed(rows(tmp_path, SCAN)) == [("m", "0.9"), ("m-aaaaaaaa", "0.1")]
    assert described_models(tmp_path, SCAN) == {"m": {"Threshold": 0.9}, "m-aaaaaaaa": {"Threshold": 0.1}}
    group = told_apart(tmp_path, {scan: rows(tmp_path, scan) for scan in (SCAN, other)})
    assert listed(group[SCAN]) == [("m-bbbbbbbb", "0.9"), ("m-aaaaaaaa", "0.1")]
    assert listed(group[other]) == [("m-aaaaaaaa", "0.2")]
    predict(tmp_path, SCAN, "a", 0.3)
    assert listed(rows(tmp_path, SCAN)) == [("m", "0.3"), ("m-bbbbbbbb", "0.9")]


@pytest.mark.parametrize(("threshold", "count"), [(0.9, 1), (0.5, 2)])
def test_a_row_without_a_digest_is_replaced_only_by_the_same_model(tmp_path, threshold, count):
    write_tsv(SCAN.path(tmp_path, names.PREDICTIONS), [{"model": "m", "status": "ok", "p_AD": 0.1}])
    write_json(SCAN.path(tmp_path, "predictions.json"), {"Models": {"m": {"Threshold": threshold}}})
    predict(tmp_path, SCAN, "b", 0.9)
    assert len(rows(tmp_path, SCAN)) == count


@pytest.mark.parametrize("query", [{}, {"run": 2}, {"acquisition": ["fast", "slow"]}, {"session": "b"}])
def test_the_scans_found_are_those_of_pybids(tmp_path, query):
    scans = ["sub-01", "sub-01_acq-fast_run-02", "sub-01_ce-gad_rec-norm_run-2", "sub-s06_ses-a_part-mag"]
    scans += ["sub-s06_ses-a_part-phase", "sub-s06_ses-b_acq-slow"]
    root = make_dataset(tmp_path / "bids", dict.fromkeys(scans, b"scan"))
    for other in ("sub-01/anat/sub-01_T2w.nii.gz", "sourcedata/sub-9/anat/sub-9_T1w.nii.gz"):
        write_text(root / other, "scan")
    expected = BIDSLayout(root).get(suffix="T1w", extension=[".nii", ".nii.gz"], part=["mag", None], **query)
    found = find_t1w(root, Selection(filter_file=write_json(tmp_path / "filter.json", {"t1w": query})))
    assert found.files and sorted(found.files) == sorted(Path(file.relpath) for file in expected)
