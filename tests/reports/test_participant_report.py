import base64
import io
import os
import re
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from adflow.bids import derivatives, names
from adflow.bids.names import Scan
from adflow.bids.predictions import publish_predictions
from adflow.bids.provenance import Provenance
from adflow.bids.raw import Found
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.errors import ScanError
from adflow.files import read_json, write_json, write_text
from adflow.imaging import itk
from adflow.imaging.grid import MNI_GRID, MTL_GRID
from adflow.imaging.image import Image, save_image
from adflow.imaging.itk import read_affine
from adflow.imaging.transforms import Warp
from adflow.models.folder import BUNDLED, MODEL, read_model, resolve_model
from adflow.reports.scan.figures import ScanFigures
from adflow.run.person import Report
from adflow.workflows.settings import Settings
from tests.datasets import adflow_here
from tests.reports.browser import A4_WIDTH, Browser, ask


@pytest.fixture
def out(demo_run, tmp_path):
    """A copy to change. Its files are links, which adflow replaces and never writes into."""
    return shutil.copytree(demo_run.out, tmp_path / "out", copy_function=os.link)


def clone(demo_run, out, name):
    scan = Scan(name)
    (out / scan.folder).mkdir(parents=True, exist_ok=True)
    for file in (demo_run.out / demo_run.scan.folder).iterdir():
        os.link(file, scan.path(out, file.name.removeprefix(f"{demo_run.scan.name}_")))
    return scan


def report(out, participant, refused=None):
    """Of a raw dataset whose files are links without content, so that they cannot be compared."""
    bids = out.with_name("raw")
    noted = [Scan(note.stem) for note in out.glob(f"logs/errors/{participant}_*")]
    files = [scan.path(Path(), "T1w.nii") for scan in {*names.scans_with(out, names.QC, participant), *noted}]
    for file in (bids / file for file in files if not (bids / file).is_symlink()):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.symlink_to("absent")
    return Report(Settings(bids, out), Found(files, refused or {}, participant=participant))


def page(out, participant, refused=None):
    report(out, participant, refused).write()
    return (out / f"{participant}.html").read_text()


def pixels(uri):
    return np.asarray(PIL.Image.open(io.BytesIO(base64.b64decode(uri.split(",")[1]))), float)


def test_the_demo_report_in_a_browser(demo_run, tmp_path):
    file = demo_run.out / "sub-colin27.html"
    seen = ask(
        file,
        """const line = document.querySelector("path.hippocampus"), shown = line.checkVisibility();
        document.querySelector("figure input").click();
        return {
            cards: all(".card").map((card) => card.innerText), titles: texts("figure h3"), shown,
            hidden: line.getClientRects().length == 0, rows: all("tr").map((row) => row.innerText),
            marks: all(".panels svg").map((s) => [...s.querySelectorAll("text")].map((t) => t.textContent)),
            methods: texts("ul li"),
        }""",
        tmp_path,
    )
    (row,) = read_tsv(demo_run.path(names.PREDICTIONS))
    (score,) = [s for s in read_model(resolve_model(BUNDLED)).performance if s.method == MODEL][:1]
    quality, prediction, accuracy = seen["cards"]
    assert demo_run.qc["verdict"] in quality
    assert f"AD\n{float(row['p_AD']):.2f}" in prediction
    assert f"AUC {score.auc:.2f} (95% interval {score.auc_low:.2f} to {score.auc_high:.2f}" in accuracy
    assert seen["titles"][:9] == [
        f"Saliency of {BUNDLED}",
        "Temporal lobes",
        "Hippocampus",
        "White matter lesions",
        "Thickness over the cortex",
        "Borders of the cortex",
        "Brain mask",
        "Tissues",
        "Registration",
    ]
    assert any(re.fullmatch(r"AD signature(\t[1-4]\.\d\d){3}", row) for row in seen["rows"])
    assert seen["shown"] and seen["hidden"]
    assert all(
        marks[:2] == (["P", "A"] if re.search("x|from the", marks[2]) else ["L", "R"])
        for marks in seen["marks"]
    )
    regions = {row["index"]: float(row["volume_ml"]) for row in read_tsv(demo_run.path(names.REGION_VOLUMES))}
    left, right, icv = regions["99"], regions["48"], float(demo_run.qc["icv_ml"])
    both = f"{left + right:.2f}\t{100 * (left + right) / icv:.3f}"
    assert f"Hippocampus\t{left:.2f}\t{right:.2f}\t{both}" in seen["rows"]
    assert any(reference.startswith("Bae, J. B.") for reference in seen["methods"])
    assert file.stat().st_size < 3e6
    assert not [text for text in (str(demo_run.out), str(demo_run.bids), "[@") if text in file.read_text()]


def test_the_page_opens_with_three_answers_and_prints_whole(demo_run, out, tmp_path):
    _, second, _ = (clone(demo_run, out, f"sub-a_{name}") for name in ("ses-1_run-1", "ses-1_run-2", "ses-2"))
    volumes = read_tsv(file := second.path(out, names.REGION_VOLUMES))
    (left,) = (row for row in volumes if row["name"] == "Left Hippocampus")
    left["volume_ml"] = 0.9 * float(left["volume_ml"])
    write_tsv(file, volumes)
    write_text(out / "ratings.tsv", "scan\tverdict\treason\nsub-a_ses-2\tfail\tmoved\n")
    write_text(out / "group.html", "<h1>The group</h1>")
    page(out, "sub-a")
    with Browser(tmp_path) as browser:
        browser.open(out / "sub-a.html")
        usable, unusual, model = (" ".join(text.split()) for text in browser.texts(".question"))
        assert "Only 2 of 3." in usable and "rated fail: moved" in usable
        assert "Not known." in unusual and "age is not known" in unusual
        assert re.search(r"missed \d+% of 79 patients, and gave a false alarm in \d+% of 78 controls", model)
        (disagreement,) = browser.texts("#answers .caveat")
        assert re.search(
            r"ses-1 disagree: left hippocampus [\d.]+ and [\d.]+ ml \(10.5% apart\)\.", disagreement
        )
        assert not browser.cut_off()
        limits_are_shown = 'return all(".printed p").at(-1).checkVisibility();'
        assert not browser.ask(limits_are_shown)
        browser.resize(A4_WIDTH, 1000, "print")
        assert browser.ask(limits_are_shown)
        browser.follow("a[href='group.html']")
        assert browser.texts("h1") == ["The group"]
    assert "disagree" not in (demo_run.out / "sub-colin27.html").read_text()


def test_the_answers_are_about_a_run_that_passed_and_not_a_later_one_with_a_warning(demo_run, out):
    for run in ("run-1", "run-2"):
        clone(demo_run, out, f"sub-a_{run}")
    write_text(out / "ratings.tsv", "scan\tverdict\nsub-a_run-2\twarn\n")
    page(out, "sub-a")
    assert "The last two answers are about sub-a_run-1." in (out / "sub-a.html").read_text()


def test_a_later_failed_scan_is_not_given_as_the_reason_for_no_percentiles(demo_run, out):
    for visit in ("ses-1", "ses-2"):
        file = clone(demo_run, out, f"sub-a_{visit}").path(out, names.CENTILES)
        write_json(file, read_json(file) | {"Centiles": {}})
    write_text(out / "ratings.tsv", "scan\tverdict\nsub-a_ses-2\tfail\n")
    page(out, "sub-a")
    assert re.search(r'class="headline">\s*sub-a_ses-1:', (out / "sub-a.html").read_text())


def test_a_head_on_its_side_is_drawn_upright_with_left_on_the_left(demo_run, out):
    scan, turn = demo_run.scan, from_matvec(Rotation.from_euler("y", 90, True).as_matrix(), [300, 0, 0])
    upright = ScanFigures(out, scan, names.MNI, demo_run.bids).hippocampus().panels
    brain, regions = demo_run.image(names.PREPROC_T1W), demo_run.image(names.REGIONS)
    left_only = regions.data.astype(np.uint8) * (regions.data == 99)
    save_image(Image(brain.data, turn @ brain.affine), scan.path(out, names.PREPROC_T1W))
    save_image(Image(left_only, turn @ brain.affine), scan.path(out, names.REGIONS))
    transform, still = (
        scan.path(out, names.transform("T1w", names.MNI)),
        Image(np.zeros((3, 2, 2, 2)), np.eye(4)),
    )
    affine = turn @ read_affine(transform)
    transform.unlink()
    itk.write_to_template(Warp(affine, still, still), transform)
    turned = ScanFigures(out, scan, names.MNI, demo_run.bids).hippocampus().panels
    sagittal = {
        panel.plane.position: panel.outlines["hippocampus"] for panel in turned if panel.plane.axis == 0
    }
    assert sagittal[-26] and not sagittal[26]
    for before, after in zip(upright, turned, strict=True):
        assert np.abs(pixels(before.picture) - pixels(after.picture)).mean() < 1
    starts = [int(x) / 10 for x in re.findall(r"M(\d+)", after.outlines["hippocampus"])]
    assert starts and max(starts) < after.plane.size[0] / 2


@pytest.mark.parametrize(("space", "grid"), [("MNIrigid", MTL_GRID), (names.MNI, MNI_GRID)])
def test_saliency_is_drawn_where_it_lies_in_the_models_own_space(demo_run, out, space, grid):
    grid = grid.with_spacing(2)
    data = np.zeros(grid.shape, np.float32)
    data[: grid.shape[0] // 2 - 3, :, grid.shape[2] // 2 + 6 :] = 1  # left, and above z = 20
    file = save_image(Image(data, grid.affine), demo_run.scan.path(out, f"space-{space}_saliency.nii.gz"))
    panels = ScanFigures(out, demo_run.scan, names.MNI, demo_run.bids).saliency(file, "").panels
    coronal = next(panel for panel in panels if panel.plane.axis == 1)
    rows, columns = np.nonzero(pixels(coronal.overlay))
    assert rows.size and max(rows.max(), columns.max()) < coronal.plane.size[0] / 2
    assert pixels(coronal.picture).max() > 150


def test_sessions_are_shown_in_order_with_the_causes_of_those_that_failed(demo_run, out):
    *_, failed = (clone(demo_run, out, f"sub-a_ses-{session}") for session in (2, 10, 11))
    write_tsv(failed.path(out, names.QC), [demo_run.qc | {"verdict": "fail", "reasons": "too <i>noisy"}])
    write_tsv(
        failed.path(out, names.PREDICTIONS), [{"model": "<b>", "status": "failed_qc", "predicted": None}]
    )
    write_text(derivatives.error_note(out, Scan("sub-a_ses-12")), "<script>cut short\n")
    write_text(derivatives.error_note(out, Scan("sub-ab")), "another person's error\n")
    text = page(out, "sub-a", {"sub-a_desc-x_T1w.nii": "a derivative"})
    assert text.index(">sub-a_ses-2</a>") < text.index(">sub-a_ses-10</a>")
    assert "over time was not measured" in text
    expected = ("too &lt;i&gt;noisy", "the scan failed quality control", "&lt;script&gt;cut", "a derivative")
    assert not [part for part in expected if part not in text]
    assert not [part for part in ("<script", "<b>", "<i>", "another person") if part in text]


def test_a_later_model_keeps_an_earlier_ones_accuracy(demo_run, out):
    row = {"model": "other", "status": "missing_age", "predicted": None, "model_digest": "0" * 16}
    publish_predictions(out, demo_run.scan.path(Path(), "T1w.nii"), [row], {}, Provenance(1, "1"))
    text = page(out, "sub-colin27")
    assert "Measured accuracy" in text and "needs the person&#39;s age" in text


def test_a_report_is_due_only_if_results_changed(demo_run, out):
    scans = [clone(demo_run, out, f"sub-a_run-{run}") for run in (1, 2)]
    assert not report(out, "sub-a").is_current()
    page(out, "sub-a")
    assert report(out, "sub-a").is_current()
    whole = (file := out / "sub-a.html").read_bytes()
    file.write_bytes(whole[:-100])
    assert not report(out, "sub-a").is_current()
    file.write_bytes(whole)
    write_tsv(scans[0].path(out, names.QC), [demo_run.qc | {"verdict": "warn"}])
    assert not report(out, "sub-a").is_current()


def test_a_damaged_image_is_named(demo_run, out):
    write_text(demo_run.scan.path(out, names.REGIONS), "not an image")
    (out / "sub-colin27.html").unlink()
    with pytest.raises(ScanError, match=f"sub-colin27_{names.REGIONS} is missing or damaged"):
        page(out, "sub-colin27")


def test_the_command_reports_failed_scans_and_names_a_report_that_it_cannot_write(demo_run, out, tmp_path):
    bids = shutil.copytree(demo_run.bids, tmp_path / "bids")
    write_text(Scan("sub-empty").path(bids, "T1w.nii.gz"), "")
    (out / "sub-colin27.html").unlink()
    (out / "sub-colin27.html").mkdir()
    done = adflow_here(bids, out, "participant")
    assert done.returncode == 3
    assert "the report sub-colin27.html was not written" in done.stdout
    assert "the file is empty" in (out / "sub-empty.html").read_text()


def test_the_report_follows_the_dates_and_gives_no_sign_without_an_order(demo_run, out):
    for name in ("a1", "fu"):
        clone(demo_run, out, f"sub-07_ses-{name}")
    text = page(out, "sub-07")
    assert "ses-a1 and ses-fu is unknown" in text and "(+0.0%)" not in text
    dates = "session_id\tacq_time\nses-a1\t2012-03-04\nses-fu\t2010-03-04\n"
    write_text(out.with_name("raw") / "sub-07/sub-07_sessions.tsv", dates)
    assert not report(out, "sub-07").is_current()
    text = page(out, "sub-07")
    assert text.index(">sub-07_ses-fu</a>") < text.index(">sub-07_ses-a1</a>")
    assert "ses-fu is unknown" not in text and "2012-03-04" not in text
