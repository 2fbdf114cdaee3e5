"""One run as a cluster's ordinary user, on a dataset with every refused file and with names planted in it."""

import base64
import gzip
import io
import os
import subprocess
import tempfile
from pathlib import Path

import h5py
import numpy as np
import PIL.Image
import PIL.PngImagePlugin
import pytest

from adflow.bids import names
from adflow.bids.derivatives import error_note
from adflow.bids.names import Scan
from adflow.imaging.image import load_image
from tests.cluster_node import NOBODY, as_nobody, can_isolate, isolated, small_disk, snapshot
from tests.datasets import BIN, Result, demo_head
from tests.privacy import MARKER, beyond_the_brain, leaks, marked_bytes, marked_dataset, outside_the_mask


@pytest.fixture(scope="module")
def run():
    if not can_isolate():
        pytest.skip("root is needed, for namespaces and another user")
    with tempfile.TemporaryDirectory(prefix=f"{MARKER} l'étude ") as name:  # pytest's are closed to others
        folder = Path(name)
        causes = marked_dataset(folder / "bids", demo_head(2))
        (folder / "bids/sub-closed").mkdir(0o700)
        (folder / "tmp").mkdir()
        for writable in (folder, folder / "tmp"):
            os.chown(writable, NOBODY, NOBODY)
        os.utime(folder / "tmp", (0, 0))
        arguments = [folder / "bids", folder / "out", "participant", "--nprocs", "1", "-w", folder / "work"]
        command = as_nobody(folder / "bids", folder / "tmp", arguments)
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder / "tmp")
        yield done, causes, Result(folder / "bids", folder / "out", Scan("sub-01"))


def test_a_nameless_user_without_network_or_home_succeeds_and_writes_nowhere_else(run):
    done, _, result = run
    assert (done.returncode, done.stderr, result.qc["verdict"]) == (3, "", "pass")
    assert result.path(names.PREDICTIONS).stat().st_uid == NOBODY
    folder = result.out.parent
    assert sorted(path.name for path in folder.iterdir()) == ["bids", "out", "tmp", "work"]
    assert ((folder / "tmp").stat().st_mtime, list((folder / "work").iterdir())) == (0, [])


def test_each_bad_file_is_refused_by_name_and_cause(run):
    done, causes, result = run
    said = {
        line.split()[2].split("_")[0]: line for line in done.stdout.splitlines() if "Not processed" in line
    }
    assert "Permission denied" in said.pop("sub-closed")
    assert said.keys() == causes.keys()
    for person, cause in causes.items():
        assert cause in said[person]
        assert cause in error_note(result.out, Scan(person)).read_text()
        assert cause in (result.out / f"{person}.html").read_text()


def test_no_planted_name_or_path_reaches_the_output(run):
    assert leaks(run[2].out) == []


def test_no_image_holds_the_face(run):
    result = run[2]
    assert set(outside_the_mask(result).values()) == {0}
    assert beyond_the_brain(demo_head(2))[0] > 1000
    images = list(result.out.rglob("*.nii.gz"))
    assert len(images) > 15
    for file in images:
        image = load_image(file)
        assert image.data.any() or "lesion" in file.name  # This young head has none.
        in_face, farthest_mm = beyond_the_brain(image)
        assert in_face == 0 and (farthest_mm < 20 or "saliency" in file.name), file.name


def test_a_full_work_disk_is_named_and_loses_no_result(run, tmp_path):
    result = run[2]
    before = snapshot(result.out)
    command = [BIN / "adflow", result.bids, result.out, "participant", "--participant-label", "01"]
    command = isolated(
        [small_disk(tmp_path, 500)], [*command, "--overwrite", "--nprocs", "1", "-w", tmp_path]
    )
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr, snapshot(result.out), leaks(result.out)) == (3, "", before, [])
    assert "sub-01_T1w.nii.gz: [Errno 28] No space left on device" in done.stdout


def test_the_search_finds_what_is_packed_away(tmp_path):
    (tmp_path / "a.nii.gz").write_bytes(marked_bytes(np.ones((2, 2, 2), np.uint8), np.eye(4)))
    with h5py.File(tmp_path / "b.h5", "w") as store:
        store.create_dataset("x", data=np.frombuffer(MARKER.encode() * 9, np.uint8), compression="gzip")
    picture, notes = io.BytesIO(), PIL.PngImagePlugin.PngInfo()
    notes.add_text("Author", MARKER * 9, zip=True)
    PIL.Image.new("L", (2, 2)).save(picture, "png", pnginfo=notes)
    (tmp_path / "c.html").write_bytes(b"data:image/png;base64," + base64.b64encode(picture.getvalue()))
    (tmp_path / "d.txt").write_text("No space: '/scratch/x'")
    (tmp_path / "e.txt").write_text("n/a, sub-01/anat and https://example.org/a/b")
    assert MARKER.encode() in gzip.decompress((tmp_path / "a.nii.gz").read_bytes())
    assert leaks(tmp_path) == ["a.nii.gz", "b.h5", "c.html", "d.txt"]
