"""The change stage in a run: its tables, maps and pages, and when it is redone or withdrawn.

Two coarse scans go through the command once. Other tests copy that run, with a stand-in registration.
"""

import math
import os
import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest

from adflow.anatomy.change import outputs
from adflow.anatomy.change.course import Times
from adflow.anatomy.change.measure import Change
from adflow.bids import names
from adflow.bids.names import Person, Scan
from adflow.bids.tsv import read_tsv, write_tsv
from adflow.errors import DatasetError
from adflow.files import read_json, write_json, write_text
from adflow.imaging.image import Image, load_image
from adflow.imaging.resample import coarsen
from adflow.reports import participant as participant_page
from adflow.run import participant, runner
from adflow.run.group import run_group
from adflow.stats.norms.file import BUNDLED, resolve_norms
from adflow.study.ratings import read_result
from adflow.workflows import stages
from adflow.workflows.settings import Settings
from tests import planted
from tests.cluster_node import snapshot
from tests.datasets import adflow_here, demo_head, link_scan, make_dataset, without_workers
from tests.run.test_interruptions import finish, kill_before, start

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

PERSON, BEFORE, AFTER = Person("sub-01"), Scan("sub-01_ses-before"), Scan("sub-01_ses-after")
TOTAL, ANNUAL = (names.change_map(names.MNI, kind) for kind in ("total", "annual"))
DATES = {"ses-before": "2010-03-04", "ses-after": "2012-03-04"}


def write_dates(bids, dates):
    rows = [{"session_id": session, "acq_time": date} for session, date in dates.items()]
    write_tsv(PERSON.path(bids, "sessions.tsv"), rows, ("session_id", "acq_time"))


def rows_of(file, region="left_hippocampus"):
    return [row for row in read_tsv(file) if row["region"] == region]


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """The left hippocampus loses 20% in two years, and the scanner changes."""
    folder = tmp_path_factory.mktemp("change")
    later = coarsen(planted.shrink(demo_head(), np.array([-27, -22, -14]), 20, 0.8, order=1), 2)
    bids = make_dataset(folder / "bids", {BEFORE.name: demo_head(2), AFTER.name: later})
    write_dates(bids, DATES)
    for scan, tesla in ((BEFORE, 1.5), (AFTER, 3)):
        write_json(scan.path(bids, "T1w.json"), {"MagneticFieldStrength": tesla, "Manufacturer": "<b>"})
    done = adflow_here(bids, folder / "out", "participant", "--model", "none")
    assert done.returncode == 0, done.stdout + done.stderr
    return folder


@pytest.fixture
def settings(first_run, tmp_path, monkeypatch):
    """Of a copy of that run, in this process. ``ses-after`` now measures 10% smaller than any other scan."""

    def measure(scans):
        with (tmp_path / "measured").open("a") as record:
            record.write("once\n")
        sizes = np.array([0.9 if "ses-after" in scan.raw.name else 1 for scan in scans])
        local = Image(
            np.log(sizes, dtype=np.float32)[:, None, None, None] * np.ones((4, 4, 4), "f4"), np.eye(4)
        )
        return Change(sizes[:, None] * np.ones(256), np.zeros(256), local, False, 0.99)

    monkeypatch.setattr(outputs, "measure_change", measure)
    without_workers(monkeypatch)
    monkeypatch.setattr(runner, "write_plan", lambda *_: [])
    monkeypatch.setattr(
        participant_page, "_section", lambda *args: participant_page.Section(args[-2], [], [], [])
    )
    for slow in ("write_mean_maps", "write_review_page"):
        monkeypatch.setattr(f"adflow.run.group.{slow}", lambda *_: [])
    shutil.copytree(first_run, tmp_path, copy_function=os.link, dirs_exist_ok=True)
    return Settings(tmp_path / "bids", tmp_path / "out", device="cpu", work_dir=tmp_path / "work")


def run(settings):
    """The rows of the left hippocampus, and the report. No scan may be processed again."""
    outcomes = participant.run_participants(settings)
    assert all(outcome.skipped and not outcome.error for outcome in outcomes), outcomes
    table = PERSON.path(settings.out_dir, names.CHANGE)
    return rows_of(table) if table.exists() else None, (settings.out_dir / "sub-01.html").read_text()


def measured(settings):
    record = settings.out_dir.with_name("measured")
    return len(record.read_text().split()) if record.exists() else 0


def person_files(settings):
    return {file.name.removeprefix("sub-01_") for file in (settings.out_dir / "sub-01").glob("*.*")}


def test_the_command_measures_a_planted_loss_and_shows_no_date(first_run):
    out = first_run / "out"
    first, second = rows_of(PERSON.path(out, names.CHANGE))
    assert (first["scan"], first["years"], first["change_percent"]) == (BEFORE.name, "0", "0")
    assert (float(second["years"]), float(second["change_percent"])) == pytest.approx((2, -20), rel=0.12)
    assert (second["scale"], second["flags"]) == ("skull", "field strength changed")
    own = [read_result(out, scan).volume("Left Hippocampus") for scan in (BEFORE, AFTER)]
    assert float(first["volume_ml"]) + float(second["volume_ml"]) == pytest.approx(sum(own), rel=1e-4)
    assert abs(float(rows_of(PERSON.path(out, names.CHANGE), "right_hippocampus")[1]["change_percent"])) < 1
    total, annual = (load_image(PERSON.path(out, ending)).data[25, 45, 28] for ending in (TOTAL, ANNUAL))
    assert total == pytest.approx(-20, abs=4) and (1 + annual / 100) ** 2 == pytest.approx(
        1 + total / 100, 0.01
    )
    assert read_json(PERSON.path(out, names.sidecar(ANNUAL)))["Flags"] == ["field strength changed"]
    page = (out / "sub-01.html").read_text()
    assert page.split('id="change"')[1].split("</section>")[0].count("<polyline") == 4
    assert all(
        part in page
        for part in ("Local change in volume", "Field strength changed", "longitudinal structural")
    )
    texts = [file.read_text() for file in out.glob("sub-01/*.[tj]s*")]
    assert "<b>" not in page and not [t for t in [page, *texts] if any(date in t for date in DATES.values())]


def test_a_rerun_redoes_nothing_and_the_group_has_rates(settings):
    before = snapshot(settings.out_dir)
    rows, _ = run(settings)
    assert (snapshot(settings.out_dir), measured(settings)) == (before, 0)
    run_group(settings)
    assert rows_of(settings.out_dir / "group_change.tsv") == rows
    (rate,) = rows_of(settings.out_dir / "group_rates.tsv")
    assert list(rate)[:5] == ["participant_id", "region", "scans", "years", "percent_per_year"]
    expected = 100 * ((1 + float(rows[1]["change_percent"]) / 100) ** (1 / float(rate["years"])) - 1)
    assert (rate["scans"], float(rate["percent_per_year"])) == ("2", pytest.approx(expected, abs=0.01))
    section = (settings.out_dir / "group.html").read_text().split('id="rates"')[1].split("</section>")[0]
    assert f"{expected:+.2f}".replace("-", "−") in section and "field strength changed" in section


def test_no_message_is_hashed_and_the_fingerprint_of_030_still_counts(settings, monkeypatch):
    read_times = stages.read_times
    monkeypatch.setattr(stages, "read_times", lambda *given: replace(read_times(*given), advice="Reworded."))
    run(settings)
    sidecar = PERSON.path(settings.out_dir, names.sidecar(names.CHANGE))
    write_json(sidecar, read_json(sidecar) | {"Fingerprint": "of sentences", "MadeFrom": ""})
    run(settings)
    assert measured(settings) == 0
    write_dates(settings.bids_dir, DATES | {"ses-after": "2013-03-04"})
    run(settings)
    assert measured(settings) == 1


def test_without_its_labels_a_folder_keeps_the_annual_change(settings, tmp_path):
    bids, out = settings.bids_dir, settings.out_dir
    PERSON.path(bids, "sessions.tsv").unlink()
    visits = [
        {"participant_id": PERSON.name, "session_id": name, "acq_time": day} for name, day in DATES.items()
    ]
    labels = write_tsv(tmp_path / "visits.tsv", visits)
    assert adflow_here(bids, out, "participant", "--labels", labels).returncode == 0
    before = snapshot(out)
    assert "Reusing --labels" in adflow_here(bids, out, "participant").stdout
    labels.unlink()
    assert "Name it again with --labels" in adflow_here(bids, out, "participant").stdout
    assert ANNUAL in person_files(settings) and snapshot(out) == before


def test_an_unknown_order_gives_no_sign_until_a_table_settles_it(settings, tmp_path, capsys):
    PERSON.path(settings.bids_dir, "sessions.tsv").unlink()
    rename(settings, BEFORE, unknown := Scan("sub-01_ses-x"))
    rows, page = run(settings)
    assert {row[column] for row in rows for column in ("years", "change_percent")} == {"n/a"}
    assert person_files(settings) == {"change.tsv", "change.json"}
    assert "is unknown. Give each visit a date" in page and "%)" not in page.split('id="change"')[1][:4000]
    assert "scale was not removed" in page
    ages = [
        {"participant_id": "sub-01", "session_id": s.session_id, "age": a}
        for s, a in ((unknown, 70.2), (AFTER, 71.2))
    ]
    labelled = replace(settings, labels=write_tsv(tmp_path / "labels.tsv", ages))
    run_group(labelled)
    assert float(rows_of(settings.out_dir / "group_rates.tsv")[0]["percent_per_year"]) == pytest.approx(
        -10, 1e-3
    )
    assert "other visit times than the group's" in capsys.readouterr().out
    run(labelled)
    run_group(settings)  # The times that the participant level was given still hold.
    assert rows_of(settings.out_dir / "group_rates.tsv")[0]["years"] == "1"


def test_only_whole_years_and_the_interval_reach_the_folder(settings, tmp_path):
    def shared(age, year):
        write_dates(settings.bids_dir, {"ses-before": f"{year}-03-04", "ses-after": f"{year + 2}-03-04"})
        row = {"participant_id": "sub-01", "age": age, "sex": "F", "diagnosis": f"ill since {year}"}
        write_tsv(settings.bids_dir / "participants.tsv", [row])
        participant.run_participants(replace(settings, norms=resolve_norms(BUNDLED)))
        run_group(settings)
        files = (
            f for f in settings.out_dir.rglob("*.*") if f.is_file() and not {"runs", "inputs"} & {*f.parts}
        )
        return {file: file.read_bytes() for file in files}

    assert shared(70.13, 2010) == shared(70.86, 2014)
    assert read_tsv(AFTER.path(settings.out_dir, names.NORMS))[0]["age"] == "72"


def rename(settings, old, new, keep=False):
    """Give a scan and its results another name, as if it had been processed under that."""
    link_scan(roots := (settings.bids_dir, settings.out_dir), old, new)
    for root in () if keep else roots:
        shutil.rmtree((root / old.folder).parent)


def test_an_order_without_an_interval_gives_change_but_no_rate(settings):
    PERSON.path(settings.bids_dir, "sessions.tsv").unlink()
    rename(settings, BEFORE, Scan("sub-01_ses-2"))
    rename(settings, AFTER, Scan("sub-01_ses-10"))
    rows, page = run(settings)
    assert [(row["session_id"], row["change_percent"]) for row in rows] == [("ses-2", "0"), ("ses-10", "0")]
    assert rows[1]["years"] == "n/a" and "The time between" in page
    assert TOTAL in person_files(settings) and ANNUAL not in person_files(settings)
    run_group(settings)
    assert rows_of(settings.out_dir / "group_rates.tsv")[0]["percent_per_year"] == "n/a"


def test_a_rate_from_ages_in_whole_years_is_flagged(settings):
    ages = [{"session_id": scan.session_id, "age": age} for scan, age in ((BEFORE, 70), (AFTER, 71))]
    write_tsv(PERSON.path(settings.bids_dir, "sessions.tsv"), ages)
    assert "may be wrong by a year" in run(settings)[1]
    run_group(settings)
    assert "may be wrong by a year" in rows_of(settings.out_dir / "group_rates.tsv")[0]["flags"]


def test_a_copy_under_another_visit_is_named_and_gives_no_rate(settings, capsys):
    rename(settings, BEFORE, Scan("sub-01_ses-again"), keep=True)
    write_dates(settings.bids_dir, DATES | {"ses-again": "2013-03-04"})
    assert "One image is filed under two visits" in run(settings)[1]
    run_group(settings)
    assert f"sub-01_ses-again = {BEFORE.name}" in capsys.readouterr().out
    assert rows_of(settings.out_dir / "group_rates.tsv")[0]["percent_per_year"] == "n/a"


def test_a_mistyped_year_gives_no_rate(settings, capsys):
    visits = [("before", "2001-03-04", 70), ("after", "2012-03-04", 72)]
    rows = [dict(zip(("session_id", "acq_time", "age"), visit, strict=True)) for visit in visits]
    write_tsv(PERSON.path(settings.bids_dir, "sessions.tsv"), rows)
    run_group(settings)
    assert "11.0 years apart by the dates, but 2.0 by the ages" in capsys.readouterr().out
    assert rows_of(settings.out_dir / "group_rates.tsv")[0]["percent_per_year"] == "n/a"


def test_a_further_run_gets_a_row_and_an_undated_visit_no_sign(settings):
    rename(settings, BEFORE, Scan("sub-01_ses-extra"), keep=True)
    rename(settings, BEFORE, Scan("sub-01_ses-before_run-2"), keep=True)
    rows, _ = run(settings)
    assert [row["change_percent"] for row in rows] == ["0", "0", "-10", "n/a"]
    assert load_image(PERSON.path(settings.out_dir, TOTAL)).data == pytest.approx(-10, 1e-3)


def fail(settings):
    (qc,) = read_tsv(AFTER.path(settings.out_dir, names.QC))
    write_tsv(AFTER.path(settings.out_dir, names.QC), [qc | {"verdict": "fail"}])


def rate_as_failed(settings):
    write_tsv(settings.out_dir / "ratings.tsv", [{"scan": AFTER.name, "verdict": "fail", "reason": "motion"}])


def make_older(settings):
    file = AFTER.path(settings.out_dir, names.sidecar(names.QC))
    write_json(file, read_json(file) | {"MethodRevision": 1})


@pytest.mark.parametrize(
    "lose",
    [
        fail,
        rate_as_failed,
        make_older,
        lambda settings: shutil.rmtree(settings.bids_dir / AFTER.folder.parent),
    ],
)
def test_without_two_comparable_sessions_no_old_change_remains(settings, lose):
    run_group(settings)
    lose(settings)
    run_group(settings)
    assert lose is not rate_as_failed or not person_files(settings)
    assert not [*settings.out_dir.glob("group_change*"), *settings.out_dir.glob("group_rates*")]
    rows, page = run(settings)
    assert (rows, person_files(settings), measured(settings)) == (None, set(), 0)
    assert 'id="change"' not in page


def test_another_voxel_size_or_sequence_is_flagged(settings, monkeypatch):
    monkeypatch.setattr(
        outputs, "stored_spacing", lambda raw: np.array([1.2 if "after" in raw.name else 1, 1, 1])
    )
    rename(settings, AFTER, Scan("sub-01_ses-after_ce-gad"), keep=True)
    rows, page = run(settings)
    assert [row["voxel_mm"] for row in rows] == ["1x1x1", "1.2x1x1", "1.2x1x1"]
    assert rows[0]["flags"].split("; ")[1:] == ["sequence or contrast agent changed", "voxel size changed"]
    assert "Voxel size changed" in page


def test_scans_of_two_people_give_no_number(settings, monkeypatch):
    measure = outputs.measure_change
    monkeypatch.setattr(outputs, "measure_change", lambda scans: replace(measure(scans), agreement=0.6))
    PERSON.path(settings.out_dir, names.CHANGE).unlink()
    rows, page = run(settings)
    assert {row[column] for row in rows for column in ("volume_ml", "change_percent")} == {"n/a"}
    assert "different people" in page and person_files(settings) == {"change.tsv", "change.json"}


def test_a_damaged_scan_is_named_and_its_misplaced_regions_get_no_number(settings, monkeypatch):
    def damaged(scans, measure=outputs.measure_change):
        change = measure(scans)
        change.regions[0, [0, 48]] = np.nan  # the brain and the right hippocampus
        return replace(change, damaged=(0,))

    monkeypatch.setattr(outputs, "measure_change", damaged)
    (table := PERSON.path(settings.out_dir, names.CHANGE)).unlink()
    rows, page = run(settings)
    assert rows[1]["change_percent"] == "-10" and f"A slice of {AFTER.name} is blank" in page
    assert {row["volume_ml"] for name in ("brain", "hippocampus") for row in rows_of(table, name)} == {"n/a"}
    assert person_files(settings) == {"change.tsv", "change.json"}
    run_group(settings)
    assert rows_of(settings.out_dir / "group_rates.tsv", "brain")[0]["percent_per_year"] == "n/a"


@pytest.mark.parametrize(("elsewhere", "change"), [(0.02, "n/a"), (0.06, "-10")])
def test_a_region_that_alone_fits_badly_gets_no_number(settings, monkeypatch, elsewhere, change):
    measure, misfit = outputs.measure_change, np.where(np.arange(256) == 99, 0.07, elsewhere)
    monkeypatch.setattr(outputs, "measure_change", lambda scans: replace(measure(scans), misfit=misfit))
    PERSON.path(settings.out_dir, names.CHANGE).unlink()
    row = run(settings)[0][1]
    assert row["change_percent"] == change and "the scans disagree in this region" in row["flags"]


@pytest.mark.parametrize("moment", ["change.npz", "annual_change.nii.gz", "sub-01_change.json"])
def test_a_killed_job_leaves_no_old_table_and_several_jobs_mend_it_once(settings, moment):
    write_dates(settings.bids_dir, DATES | {"ses-after": "2011-03-04"})
    assert finish(start(settings, kill_before(moment))) == -signal.SIGKILL
    assert not PERSON.path(settings.out_dir, names.CHANGE).exists()
    assert [finish(job) for job in [start(settings) for _ in range(3)]] == [0, 0, 0]
    assert measured(settings) == 2 and not list(settings.work_dir.iterdir())
    assert len(person_files(settings)) == 6 and run(settings)[0][1]["change_percent"] == "-10"


def test_a_users_own_table_is_not_replaced(settings):
    write_text(settings.out_dir / "group_rates.tsv", "mine\n")
    with pytest.raises(DatasetError, match="did not write"):
        run_group(settings)


def test_each_session_counts_once_in_a_rate():
    names_and_years = {"ses-1_run-1": 0, "ses-1_run-2": 0, "ses-2": 1, "ses-3": 4}
    years = {Scan(f"sub-01_{name}"): time for name, time in names_and_years.items()}
    times, values = Times(tuple(years), years), dict(zip(years, (1, 3, 0, -7), strict=True))
    slope = sum(weight * values[scan] for scan, weight in times.slope_weights().items())
    assert math.isclose(slope, np.polyfit([0, 1, 4], [2, 0, -7], 1)[0])
    assert sum(weight * values[scan] for scan, weight in times.total_weights().items()) == -9
    assert list(times.only(list(years)[2:]).years.values()) == [0, 3]
    assert not times.only(list(years)[:2]).order
