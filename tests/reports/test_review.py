"""The review page, opened from disk in Chromium."""

import shutil

import PIL.Image
import pytest

from adflow.bids.names import Scan
from adflow.bids.results import Result
from adflow.cli.app import main
from adflow.files import write_text
from adflow.reports.review import write_review_page
from adflow.reports.scan.strip import strip_file
from adflow.study.rating_files import read_ratings
from adflow.study.ratings import rated_verdict
from tests.reports.browser import Browser


class Review:
    """An output folder with a review page. Its scans are sub-00, sub-01 and so on."""

    def __init__(self, out, scans=30):
        self.out, self.results = out, [Result(Scan(f"sub-{number:02}"), "pass") for number in range(scans)]
        for result in self.results:
            (file := strip_file(out, result)).parent.mkdir(parents=True)
            PIL.Image.new("L", (8, 2)).save(file)
            write_text(out / f"{result.scan.name}.html", "report")
        self.rerun()

    def rerun(self):
        self.page = write_review_page(self.out, self.out, "Study", self.results, {}, "MNI", 1)

    def open(self, browser, rater):
        browser.open(self.page)
        browser.click("#rater")
        browser.press(*rater, "Enter")

    def save(self, browser):
        """Save, and move the file into the folder as a file manager does: over any of that name."""
        browser.press("s")
        file = browser.downloaded()
        return file.rename(self.out / file.name)

    def verdicts(self):
        found = {scan.name: rated_verdict(self.out, scan) for scan in read_ratings(self.out)}
        return {name: verdict for name, verdict in found.items() if verdict}


@pytest.fixture(scope="module")
def ann(tmp_path_factory):
    """A page's storage goes by its path, so that tests can share a browser."""
    with Browser(tmp_path_factory.mktemp("ann")) as browser:
        yield browser


@pytest.fixture(scope="module")
def bob(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("bob")) as browser:
        yield browser


@pytest.fixture
def review(tmp_path):
    return Review(tmp_path)


def pressed(browser):
    """The verdicts that the page shows as the rater's own."""
    return browser.ask(
        """return Object.fromEntries(all("[aria-pressed=true]").map(
            (button) => [button.closest(".scan").querySelector("a").textContent, button.value]));"""
    )


def in_view(browser):
    """The scans whose picture's middle is on the screen."""
    return browser.ask(
        """return all(".scan").filter((scan) => {
            const { top, bottom } = scan.getBoundingClientRect();
            return top + bottom > 2 * bar.getBoundingClientRect().bottom && top + bottom < 2 * innerHeight;
        }).map((scan) => scan.querySelector("a").textContent);"""
    )


def follow_a_link_and_go_back(browser):
    browser.follow("[aria-current] a")
    browser.back()


@pytest.mark.parametrize(
    ("move", "expected"),
    [(Browser.reload, "sub-08"), (follow_a_link_and_go_back, "sub-08"), (lambda b: b.wheel(3000), None)],
    ids=["reload", "back", "wheel"],
)
def test_a_key_rates_only_the_scan_in_view(review, ann, move, expected):
    review.open(ann, "AN")
    ann.press(*"f" * 8)
    before = pressed(ann)
    move(ann)
    seen = in_view(ann)
    ann.press("p")
    ((scan, verdict),) = pressed(ann).items() - before.items()
    assert (len(before), verdict) == (8, "pass")
    assert scan in seen and scan not in before and scan == (expected or scan)


def test_a_clicked_button_gets_its_reason_and_space_does_not_press_it_again(review, ann):
    review.open(ann, "AN")
    ann.click("[value=pass]")
    ann.press("r", "x", "Escape")
    assert ann.ask('return all(".scan input")[0].value;') == "x"
    ann.click("[value=warn]")
    ann.press("j", "k", "f", "f", "f", " ")
    ann.click("#undo")
    ann.press(" ")
    assert pressed(ann) == {"sub-00": "fail", "sub-01": "fail"}


def test_ratings_under_other_initials_are_marked_until_they_are_saved(review, ann):
    review.open(ann, "A")
    ann.press("f", "f")
    review.open(ann, "N")
    assert ann.texts("#count.unsaved") == ["0 of 30 rated; 2 unsaved under other initials or of other scans"]
    review.save(ann)
    assert (ann.texts("#count.unsaved"), review.verdicts()) == ([], {"sub-00": "fail", "sub-01": "fail"})


def test_a_row_that_was_changed_by_hand_in_one_of_two_saves_shows_as_a_disagreement(review, ann):
    review.open(ann, "AN")
    ann.press("p")
    _, second = review.save(ann), review.save(ann)
    write_text(second, second.read_text().replace("pass", "fail"))
    review.rerun()
    ann.reload()
    assert review.verdicts() == {"sub-00": "fail"}
    assert ann.texts(".others")[0] == "AN: fail. The raters disagree, and the worse verdict counts."


def test_undo_restores_a_rating_and_its_reason_also_after_a_save(review, ann):
    review.open(ann, "AN")
    ann.press("f", "r", *"blur", "Enter", "k", "p", "w", "z", "z")
    assert (pressed(ann), in_view(ann)[0]) == ({"sub-00": "fail"}, "sub-00")
    assert ann.texts("#count") == ["1 of 30 rated; 1 unsaved"]
    ann.press("p", "f")
    review.save(ann)
    ann.press("z", "z")
    review.save(ann)
    assert review.verdicts() == {"sub-00": "fail"}
    assert read_ratings(review.out)[Scan("sub-00")][0].reason == "blur"


def test_a_reason_follows_its_rating_and_goes_with_its_verdict(review, ann):
    review.open(ann, "AN")
    ann.press(
        "f", "r", *'=1 "sp"', "Enter", "w", "r", *"noise", "Enter", "k", "p", "j", "r", *"odd", "Enter", "w"
    )
    review.save(ann)
    assert {scan.name: (r.verdict, r.reason) for scan, (r,) in read_ratings(review.out).items()} == {
        "sub-00": ("fail", '=1 "sp"'),
        "sub-01": ("pass", ""),
        "sub-03": ("warn", "odd"),
    }


def test_two_raters_on_one_old_page_lose_nothing_and_see_where_they_disagree(review, ann, bob):
    review.open(ann, "AN")
    review.open(bob, "Bö")
    own = write_text(review.out / "ratings.tsv", "scan\tverdict\tmy notes\nsub-09\twarn\tkeep this\n")
    ann.press("p", "p", "f")
    bob.press("f", "p")
    assert len({review.save(bob), review.save(ann), review.save(ann), own}) == 4
    assert review.verdicts() == {"sub-00": "fail", "sub-01": "pass", "sub-02": "fail", "sub-09": "warn"}
    review.rerun()
    ann.reload()
    assert ann.texts(".others")[:2] == [
        "Bö: fail. The raters disagree, and the worse verdict counts.",
        "Bö: pass.",
    ]
    write_text(own, own.read_text() + "sub-00\tpass\tagreed\n")
    review.rerun()
    bob.reload()
    assert review.verdicts()["sub-00"] == "pass"
    assert bob.texts(".others")[0].endswith("Only the row in ratings.tsv counts.")


def test_a_browser_does_not_bring_back_what_was_changed_or_removed_elsewhere(review, ann, bob):
    review.open(ann, "AN")
    ann.press("f", "f", "f")
    first = review.save(ann)
    review.rerun()
    review.open(bob, "a.n.")  # Ann, at another computer
    bob.press("p", "u")
    second = review.save(bob)
    ann.press("w")  # on the page from before both saves
    third = review.save(ann)
    assert review.verdicts() == {"sub-00": "pass", "sub-02": "fail", "sub-03": "warn"}
    for file in (first, second, third):
        write_text(file, "".join(line for line in file.read_text().splitlines(True) if "sub-02" not in line))
    review.rerun()
    ann.reload()
    review.save(ann)
    assert pressed(ann) == review.verdicts() == {"sub-00": "pass", "sub-03": "warn"}


def test_what_is_unsaved_or_unread_is_marked_and_outlasts_a_rerun(review, ann):
    ann.open(review.page)
    ann.press("f", "f", "s")
    assert "Type your initials" in ann.texts("#last")[0]
    ann.press("A", "Enter")
    review.save(ann)
    ann.press("w", "s")
    ann.downloaded()  # It is never moved into the folder.
    ann.press("k", "k", "p")
    review.rerun()
    ann.reload()
    assert ann.texts(".state")[:4] == ["", "unsaved", "saved, not yet read by adflow", ""]
    assert ann.texts("#count") == ["3 of 30 rated; 1 unsaved; 1 saved, not yet read by adflow"]
    review.save(ann)
    assert review.verdicts() == {"sub-00": "fail", "sub-01": "pass", "sub-02": "warn"}


def test_a_large_study_has_the_doubtful_scans_first_and_reads_only_the_pictures_nearby(tmp_path, ann):
    review = Review(tmp_path, 300)
    review.results += [
        Result(Scan("sub-a"), "warn", "</script><b>", images_withheld=True),
        Result(Scan("sub-b"), "fail", images_withheld=True),
    ]
    settled = [result.scan.name for result in review.results if result.scan.name != "sub-250"]
    write_text(tmp_path / "ratings.tsv", "scan\tverdict\n" + "".join(f"{name}\tfail\n" for name in settled))
    review.rerun()
    review.open(ann, "AN")
    assert (ann.texts(".scan a")[:3], ann.texts("b")) == (["sub-b", "sub-a", "sub-00"], [])
    assert 3 <= ann.ask('return all("img").filter((image) => image.naturalWidth).length;') <= 20
    ann.press("p", "n")
    ann.settle()
    ann.press("w")
    assert pressed(ann) == {"sub-250": "warn"}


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
