"""The review page, driven in Chromium."""

import shutil

import PIL.Image

from adflow.bids.names import Scan
from adflow.bids.results import Result
from adflow.cli.app import main
from adflow.files import write_text
from adflow.reports.review import write_review_page
from adflow.reports.scan.strip import strip_file
from adflow.study.ratings import Rating, read_ratings
from tests.reports.browser import ask

PRESS = """const press = (...keys) => keys.forEach((key) => document.body.dispatchEvent(
    new KeyboardEvent("keydown", { key, bubbles: true })));
const state = () => ({ table: table(), count: texts("#count")[0], at: texts("[aria-current] a")[0] });"""


def test_keys_rate_scans_and_the_ratings_outlast_a_reload(tmp_path):
    results = [Result(Scan(f"sub-{number:04}"), "pass") for number in range(1998)]
    results += [
        Result(Scan("sub-a"), "warn", "</script><b>"),
        Result(Scan("sub-b"), "fail", images_withheld=True),
    ]
    write_text(
        tmp_path / "ratings.tsv", "scan\tverdict\treason\nsub-0001\twarn\tearlier\nsub-other\tfail\t\n"
    )
    page = write_review_page(tmp_path, tmp_path, "Study", results, {Scan("sub-0007"): ["gm_ml"]}, "MNI", 1)
    first = ask(
        page,
        PRESS
        + """press("p");
        const refused = state().at;
        press("f", "W", "k", "r");
        Object.assign(document.activeElement, { value: '=1\\t"blurred"' }).dispatchEvent(new Event("input"));
        press("j", "p", "p", "k", "u");
        let saved;
        HTMLAnchorElement.prototype.click = function () { saved = this.download; };
        press("s");
        return { ...state(), refused, saved, order: texts(".scan a").slice(0, 4), bold: all("b").length };""",
        tmp_path,
    )
    assert (first["order"], first["refused"]) == (["sub-b", "sub-a", "sub-0007", "sub-0000"], "sub-b")
    assert (first["count"], first["saved"], first["bold"]) == ("4 of 2000 rated", "ratings.tsv", 0)
    again = ask(page, PRESS + 'press("n"); return state();', tmp_path)
    assert (again["table"], again["at"]) == (first["table"], "sub-0000")
    write_text(tmp_path / "ratings.tsv", again["table"])
    assert {scan.name: rating for scan, rating in read_ratings(tmp_path).items()} == {
        "sub-0001": Rating("warn", "earlier"),
        "sub-0007": Rating("pass"),
        "sub-a": Rating("warn", '=1 "blurred"'),
        "sub-b": Rating("fail"),
        "sub-other": Rating("fail"),
    }


def test_the_group_level_shows_the_picture_and_carries_a_rating_into_the_report(demo_run, tmp_path):
    out = shutil.copytree(demo_run.out, tmp_path / "out")
    (picture,) = out.glob("sub-*/figures/*.jpg")
    drawn = picture.read_bytes()
    picture.unlink()
    for rows, rated in (("sub-colin27\tfail\t<i>odd", True), ("", False)):
        write_text(out / "ratings.tsv", f"scan\tverdict\treason\n{rows}\n")
        assert main([str(demo_run.bids), str(out), "group"]) == 0
        report = (out / "sub-colin27.html").read_text()
        assert ("rated fail: &lt;i&gt;odd" in report, "the scan failed quality" in report) == (rated, rated)
    assert picture.read_bytes() == drawn
    assert picture.relative_to(out).as_posix() in (out / "group_review.html").read_text()


def test_only_the_pictures_near_the_screen_are_read(tmp_path):
    results = [Result(Scan(f"sub-{number:03}"), "pass") for number in range(100)]
    for result in results:
        (file := strip_file(tmp_path, result)).parent.mkdir(parents=True)
        PIL.Image.new("L", (8, 2)).save(file)
    page = write_review_page(tmp_path, tmp_path, "Study", results, {}, "MNI", 1)
    assert 3 <= ask(page, 'return all("img").filter((image) => image.naturalWidth).length;', tmp_path) <= 20
