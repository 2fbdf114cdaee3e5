"""The opening of a participant's report."""

from dataclasses import replace

import numpy as np
import pytest

from adflow.bids.names import CENTILES, Scan
from adflow.bids.tsv import write_tsv
from adflow.files import read_json, write_json
from adflow.reports.norms import read_opening
from adflow.reports.page import write_page
from adflow.reports.participant import Section
from adflow.stats.norms.file import write_norms
from adflow.study.ratings import read_result
from adflow.study.thickness import why_no_thickness
from tests.reports.browser import ask
from tests.stats.healthy import Folder, fitted, invent, scaled, typical_ml

MARKUP = "</svg><b>"


def opened(folder, ages, sex="F"):
    """The page of a typical 60-year-old who loses a tenth of every region between visits."""
    (control,), study = invent(1, ages=(60, 60)), Folder(folder)
    result = replace(
        control.result, regions=dict.fromkeys(control.result.regions, typical_ml(control.person))
    )
    scans = [Scan(f"sub-01_ses-{number + 1}") for number in range(len(ages))]
    for number, scan in enumerate(scans):
        study.add(replace(scaled(result, 0.9**number), scan=scan))
    rows = [{"session_id": s.session_id, "age": age, "sex": sex} for s, age in zip(scans, ages, strict=True)]
    write_tsv(study.bids / "sub-01/sub-01_sessions.tsv", rows)
    study.apply(write_norms(folder / "ours.json", fitted(invent(100), name=MARKUP)))
    opening = read_opening(study.out, [read_result(study.out, scan) for scan in scans])
    main = Section(opening.shown.result, [], [], [])
    page = write_page(
        study.out / "page.html",
        "participant.html",
        opening=opening,
        sections=[main],
        main=main,
        disagreements={},
        why_no_thickness=why_no_thickness,
    )
    return opening, page, " ".join(page.read_text().split())


def test_the_chart_shows_each_visit_at_its_whole_age_and_volume(tmp_path):
    opening, page, text = opened(tmp_path, [60.4, 72.9, 85.5])
    seen = ask(
        page,
        """const chart = document.querySelector("#norms svg");
        return {
            first: texts("h2")[0],
            dots: [...chart.querySelectorAll(".visit")].map((d) => [d.cx.baseVal.value, d.cy.baseVal.value]),
            bold: all("b").length,
        };""",
        tmp_path,
    )
    assert (seen["first"], seen["bold"]) == ("Compared with healthy people", 0)
    chart, last = opening.charts[0], opening.shown.scores["hippocampus"].value
    places = [(chart.x.at(age), chart.y.at(last / 0.9**n)) for age, n in ((60, 2), (72, 1), (85, 0))]
    assert np.array(seen["dots"]) == pytest.approx(np.array(places), abs=0.2)
    assert "of healthy 80-year-olds" in text and "adflow-model norms" in text and chart.beyond


@pytest.mark.parametrize(
    ("age", "sex", "words", "rows", "charts"),
    [
        (None, "F", "because the person&#39;s age is not known", 0, True),
        (60, None, "The sex is not known", 14, True),
        (12, "F", "No percentile</strong>, because the person is under 18", 0, False),
    ],
)
def test_it_says_what_could_not_be_compared(tmp_path, age, sex, words, rows, charts):
    opening, _, text = opened(tmp_path, [age], sex)
    assert words in text
    assert (len(opening.shown.rows), bool(opening.charts)) == (rows, charts)
    assert ('class="course ageless"' in text) == (age is None)


@pytest.mark.parametrize(("ages", "answer"), [([60], "No."), ([60, 61, 62, 63], "Yes, ")])
def test_the_opening_answer_says_whether_anything_is_unusual(tmp_path, ages, answer):
    opening, _, text = opened(tmp_path, ages)
    assert f'for the age?</h3> <p class="answer">{answer}' in text
    assert ("<strong>Hippocampus</strong> (percentile" in text) == opening.shown.scores[
        "hippocampus"
    ].is_unusual


def test_a_scan_that_was_rated_as_failed_later_leaves_the_chart(tmp_path):
    before, page, _ = opened(tmp_path, [60, 62])
    first, last = before.others[0].result, replace(before.shown.result, verdict="fail")
    after = read_opening(page.parent, [first, last])
    assert (after.shown.result, len(after.charts[0].visits), after.others[0].rows) == (first, 1, [])


def test_centiles_of_030_are_read_and_damaged_ones_left_out(tmp_path):
    before, page, _ = opened(tmp_path, [60])
    result = before.shown.result
    file = result.scan.path(result.norms_folder(page.parent), CENTILES)
    content = read_json(file)
    for score in content["Scores"].values():
        (score["nearest"] or {}).pop("age", None)
    write_json(file, content)
    shown = read_opening(page.parent, [result]).shown
    assert shown.age_compared(shown.scores["hippocampus"]) == 60 and len(shown.rows) == len(before.shown.rows)
    write_json(file, content | {"Person": []})
    assert read_opening(page.parent, [result]) is None
