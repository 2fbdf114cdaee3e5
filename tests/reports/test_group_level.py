import json
import re
import subprocess

import numpy as np
import pytest

from adflow.bids import names
from adflow.bids.derivatives import error_note
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.cli.app import main
from adflow.files import write_text
from adflow.imaging.image import Image, load_image, save_image
from adflow.stats import mean_maps
from adflow.stats.norms.outputs import SHARED_COLUMNS
from tests.datasets import BIN, adflow
from tests.reports.browser import Browser, ask
from tests.reports.synthetic import SCANNER, Study

MARKUP = "</script><b>"


def group(study, *options):
    return main([str(study.bids), str(study.out), "group", *options])


@pytest.fixture
def study(tmp_path):
    """Twelve ordinary people, and one of each kind that needs a look."""
    study = Study(tmp_path, name=MARKUP)
    for number in range(1, 13):
        study.add_tables(f"sub-{number}", p=number / 20, gm_ml=660 - number)
    study.add_tables("sub-warn", "warn", "noisy", scanner=SCANNER | {"Manufacturer": MARKUP})
    study.add_tables("sub-wide_ses-1", gm_ml=1200, largest_voxel_mm=2)
    study.add_tables("sub-x", "fail", f"half a brain {MARKUP}")
    study.add_raw("sub-y")
    write_text(error_note(study.out, study.add_tables("sub-z")), "the file is empty\n")
    write_text(study.out / "sub-x.html", "")
    study.write_participants(
        {"participant_id": f"sub-{number}", "age": 60.125 + number, "diagnosis": "Secret"}
        for number in range(13)
    )
    return study


def test_tables_and_what_is_missing(study, capsys):
    assert group(study) == 0
    said = capsys.readouterr().out
    assert "No results: sub-y: not processed" in said and "No results: sub-z: the file is empty" in said
    assert "without cortical thickness, because the results are from an earlier release" in said
    assert "which is too coarse for the cortex: 1." in said
    qc, volumes, predictions = (
        {row["scan"]: row for row in read_tsv(study.out / f"group_{name}.tsv")}
        for name in ("qc", "volumes", "predictions")
    )
    assert [qc[name]["verdict"] for name in ("sub-x", "sub-y", "sub-z")] == ["fail", "missing", "error"]
    assert {name: row["outlying"] for name, row in qc.items() if row["outlying"] != "n/a"} == {
        "sub-wide_ses-1": "gm_ml"
    }
    assert set(volumes) == set(predictions) == set(qc) - {"sub-y", "sub-z"}
    for table in (qc, volumes, predictions):
        row = table["sub-wide_ses-1"]
        assert list(row.items())[:2] == [("participant_id", "sub-wide"), ("session_id", "ses-1")]
        assert (row["manufacturer"], row["scanner_model"], row["field_strength"]) == (
            "Siemens",
            "Prisma",
            "3",
        )
    assert (volumes["sub-3"]["gm_ml"], volumes["sub-3"]["left_hippocampus_ml"]) == ("657", "4.99")
    assert (predictions["sub-3"]["p_AD"], predictions["sub-x"]["p_AD"]) == ("0.15", "n/a")
    everything = "".join(file.read_text() for file in study.out.glob("group*"))
    assert not [text for text in ("Secret", "61.125", str(study.bids.parent)) if text in everything]


def test_the_page_sorts_and_filters(study, tmp_path):
    for number in range(200):
        study.add_raw(f"sub-zz{number}")
    assert group(study) == 0
    seen = ask(
        study.out / "group.html",
        """const scans = () => texts("#scans tbody td:first-child").filter((name) => !name.includes("zz"));
        const type = (id, value) => {
            Object.assign(document.getElementById(id), { value }).dispatchEvent(new Event("input"));
            return scans();
        };
        const sort = (name) => (all("#scans th").find((th) => th.innerText == name).click(), scans());
        const atFirst = all("#scans tbody tr").length;
        document.getElementById("more").click();
        return {
            atFirst, order: scans(), links: all("#scans a").map((a) => a.getAttribute("href")),
            title: texts("h1"), bold: all("b").length,
            up: sort("Grey matter, ml"), down: sort("Grey matter, ml"),
            searched: type("search", "HALF brain"), cleared: (type("search", ""), texts("#count")),
            outlying: type("verdict", "outlying"), count: texts("#count"),
            dots: all(".dots").map((dots) => dots.children.length),
        }""",
        tmp_path,
    )
    assert seen["atFirst"] == 200
    assert seen["order"][:5] == ["sub-z", "sub-y", "sub-x", "sub-wide_ses-1", "sub-warn"]
    assert seen["links"] == ["sub-x.html"]
    assert (seen["title"], seen["bold"]) == ([MARKUP], 0)
    assert [name for name in seen["up"] if name[4:].isdigit()] == [f"sub-{n}" for n in range(12, 0, -1)]
    assert seen["down"][:14] == seen["up"][:14][::-1] and seen["down"][0] == "sub-wide_ses-1"
    assert (seen["searched"], seen["cleared"]) == (["sub-x"], ["217 of 217 scans"])
    assert (seen["outlying"], seen["count"]) == (["sub-wide_ses-1"], ["1 of 217 scans"])
    assert seen["dots"] == [12] * 6


def test_the_table_fits_and_a_dot_and_back_lead_where_they_should(study, tmp_path):
    scan = study.add_tables("sub-3", "warn", "a long reason " * 20, gm_ml=690)
    norms = dict.fromkeys(SHARED_COLUMNS) | {
        "measure": "hippocampus",
        "status": "ok",
        "z": -2,
        "percentile": 2.3,
    }
    write_tsv(scan.path(study.out, names.NORMS), [norms | {"age": 63}])
    write_text(study.out / "sub-3.html", "<h1>Report of sub-3</h1>")
    write_text(study.out / "ratings_a.tsv", "scan\tverdict\trater\nsub-1\tpass\tAN\n")
    assert group(study) == 0
    with Browser(tmp_path) as browser:
        browser.open(study.out / "group.html")
        assert not browser.cut_off()
        assert browser.texts("[data-kind~=reviewed] :is(td:first-child, .prose)") == [
            "sub-1",
            "rated pass by AN",
        ]
        browser.ask("verdict.focus();")
        browser.press("w")
        assert browser.texts(".dots [href='sub-3.html'] title") == ["sub-3"] * 6
        browser.follow(".dots [href='sub-3.html']")
        assert browser.texts("h1") == ["Report of sub-3"]
        browser.back()
        assert browser.ask("return verdict.value;") == "warn"
        assert browser.texts("#scans td:first-child") == ["sub-3", "sub-warn"]
        assert browser.texts("#scans td")[2:5] == ["63", "9.47", "2"]
        browser.click("#extra")
        name_is_on_top = """const frame = all(".scroll")[0], name = all("#scans a")[0];
            frame.scrollLeft = 500;
            const { x, y } = name.getBoundingClientRect();
            return frame.scrollLeft > 200 && document.elementFromPoint(x + 5, y + 5) === name;"""
        assert browser.ask(name_is_on_top)


def test_dots_lie_at_their_age_and_volume(study):
    study.add_tables("sub-1", gm_ml=600, icv_ml=1000)
    assert group(study, "--participant-label", "1", "2") == 0
    assert len(read_tsv(study.out / "group_qc.tsv")) == 2
    plot = (
        (study.out / "group.html")
        .read_text()
        .split("Grey matter, % of intracranial</text>")[1]
        .split("</svg>")[0]
    )
    x, y = min((float(x), float(y)) for x, y in re.findall(r'cx="([\d.]+)" cy="([\d.]+)"', plot))
    ages = np.array(re.findall(r'x="([\d.]+)" y="220"[^>]*>([\d.]+)', plot), float)
    shares = np.array(re.findall(r'y="([\d.]+)" dy[^>]*>([\d.]+)', plot), float)[::-1]
    assert (np.interp(x, *ages.T), np.interp(y, *shares.T)) == pytest.approx((61, 60), abs=0.02)


def test_mean_maps_leave_out_failed_and_damaged_scans(study, monkeypatch):
    ending = names.tissue_map("GM", names.MNI)
    for name, value in {"sub-1": 0.2, "sub-2": 0.6, "sub-x": 1}.items():
        image = Image(np.full((4, 5, 6), value, np.float32), np.eye(4))
        save_image(image, names.Scan(name).path(study.out, ending), np.uint8)
    write_text(names.Scan("sub-3").path(study.out, ending), "damaged")
    assert group(study) == 0
    file = study.out / f"group_space-{names.MNI}_label-GM_mean.nii.gz"
    assert load_image(file).data == pytest.approx(0.4, abs=1e-3)
    assert "The mean of 2 of the 14 scans" in (study.out / "group.html").read_text()
    monkeypatch.setattr(mean_maps, "MOST_SCANS", 1)
    assert group(study) == 0
    assert load_image(file).data == pytest.approx(0.2, abs=1e-3)


def test_damaged_tables_do_not_stop_it_or_reach_the_page(study):
    write_text(names.Scan("sub-1").path(study.out, names.QC), "verdict\treasons\tgm_ml\npass\tn/a\tmuch\n")
    write_text(names.Scan("sub-2").path(study.out, names.PREDICTIONS), "model\tstatus\nm\tok\n")
    study.write_participants({"participant_id": "sub-3", "diagnosis": name} for name in ("Secret", "Other"))
    assert group(study) == 0
    damaged = [row["scan"] for row in read_tsv(study.out / "group_qc.tsv") if "damaged" in row["reasons"]]
    assert damaged == ["sub-1", "sub-2"]
    page = (study.out / "group.html").read_text()
    assert "Ages are not plotted" in page and "Secret" not in page


def test_with_no_results_at_all(tmp_path):
    study = Study(tmp_path)
    study.add_raw("sub-1")
    assert group(study) == 0
    assert [row["verdict"] for row in read_tsv(study.out / "group_qc.tsv")] == ["missing"]
    assert (
        (study.out / "group_predictions.tsv")
        .read_text()
        .startswith("participant_id\tsession_id\tscan\tmodel")
    )


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--label-column", "colour"], 1, "no column 'colour'"),
        (["--covariates", "age"], 1, "--label-column"),
        (["--dry-run"], 0, "sub-y: missing"),
    ],
)
def test_what_writes_nothing(study, capsys, options, status, message):
    assert group(study, *options) == status
    assert message in "".join(capsys.readouterr())
    assert not list(study.out.glob("group*"))


def test_a_folder_without_results_is_refused(study, tmp_path, capsys):
    assert main([str(study.bids), str(tmp_path / "typo"), "group"]) == 1
    assert "Run the participant level first" in capsys.readouterr().err
    assert not (tmp_path / "typo").exists()


def test_the_demo_stays_valid_bids_and_needs_no_home(demo_run, tmp_path):
    out = tmp_path / "out"
    subprocess.run(["cp", "-al", demo_run.out, out], check=True)
    done = adflow(demo_run.bids, out, "group", env={"HOME": str(tmp_path / "home")})
    assert (done.returncode, done.stderr) == (0, "")
    assert not (tmp_path / "home").exists()
    page = (out / "group.html").read_text()
    assert 'href="sub-colin27.html"' in page and "Measured accuracy" in page
    assert len(list(out.glob("group_*_mean.nii.gz"))) == 3
    checked = subprocess.run([BIN / "bids-validator-deno", "--json", out], capture_output=True, check=False)
    assert not [
        issue for issue in json.loads(checked.stdout)["issues"]["issues"] if issue["severity"] == "error"
    ]
