"""The order of visits, the time between them, and what each inherits."""

import itertools
from datetime import date, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adflow.bids.names import Scan
from adflow.cohort.labels import Labels
from adflow.cohort.timeline import Chronology, Clock
from tests.cohort.invented import course, findings, scanned, write

BASELINE, NOTHING = (70, "CN"), (None, None)


@pytest.fixture
def root(tmp_path):
    write(
        tmp_path,
        "participants.tsv",
        "participant_id | age | sex | diagnosis | site\n1 | 70 | F | CN | north\n",
    )
    return tmp_path


def sessions(root, column, **cells):
    rows = "".join(f"{session} | {cell}\n" for session, cell in cells.items())
    write(root, "sub-1/sub-1_sessions.tsv", f"session_id | {column}\n{rows}")
    scans = scanned(root, "1", *cells)
    return Labels(root, scans), scans


@pytest.mark.parametrize(
    ("first", "second", "years"),
    [
        ("before", "after", None),
        ("initial", "fu", None),
        ("pre", "post", None),
        ("test", "retest", None),
        ("one", "two", None),
        ("2", "10", None),
        ("wave9", "wave10", None),
        ("m1", "m2", None),
        ("sc", "m06", None),
        ("bl", "a1", None),
        ("M000", "M018", 1.5),
        ("m0", "m6", 0.5),
        ("baseline", "6mo", 0.5),
        ("bl", "1yr", 1),
        ("bl", "FU24months", 2),
        ("d0000", "d0730", 2),
        ("20100114", "20120114", 2),
        ("24012010", "13012012", 2),
        ("11022010", "01032012", None),
        ("pre2", "post2", None),
    ],
)
def test_names_that_give_an_order(root, first, second, years):
    scans = scanned(root, "1", first, second)
    labels = Labels(root, scans)
    timeline = labels.timeline(scans[::-1])
    assert (timeline.ordered, course(timeline)) == (True, [(first, 0), (second, years)])
    assert ("time between" in timeline.advice) == (years is None)
    assert findings(labels, scans) == [BASELINE, (years and 70 + years, None)]
    assert labels.warnings() == []


def test_visits_after_a_baseline_that_was_not_scanned(root):
    scans = scanned(root, "1", "6mo", "1yr")
    labels = Labels(root, scans)
    assert course(labels.timeline(scans)) == [("6mo", 0), ("1yr", 0.5)]
    assert findings(labels, scans) == [(70.5, None), (71, None)]


@pytest.mark.parametrize("name", ["fu", "post", "M012"])
def test_a_follow_up_on_its_own_is_no_baseline(root, name):
    scans = scanned(root, "1", name)
    assert Labels(root, scans).row(scans[0]).get("diagnosis") is None


@pytest.mark.parametrize(
    "names",
    [
        ("a1", "fu"),
        ("A", "B"),
        ("3T", "7T"),
        ("1", "01"),
        ("", "2"),
        ("post1", "pre2"),
        ("01022010", "02012010"),
    ],
)
def test_an_unknown_order_gives_nothing_and_says_what_would_settle_it(root, names):
    scans = scanned(root, "1", *names)
    labels = Labels(root, scans)
    timeline = labels.timeline(scans)
    assert (timeline.ordered, [visit.years for visit in timeline.visits]) == (False, [None, None])
    assert findings(labels, scans) == [NOTHING, NOTHING]
    assert [(row["sex"], row["site"]) for row in map(labels.row, scans)] == [("F", "north")] * 2
    assert f"ses-{names[1]}" in timeline.advice and "acq_time" in timeline.advice
    assert timeline.advice in labels.warnings()[0]


def test_dates_in_scans_tsv_win_over_names_but_give_a_rate_only_if_ages_agree(root):
    scans = scanned(root, "1", "2", "1", dates=["2010-01-14T09:30:00", "2011-07-14T16:00:00.5Z"])
    labels = Labels(root, scans)
    assert course(labels.timeline(scans)) == [("2", 0), ("1", None)]
    assert "ses-2 and ses-1 are taken in that order, but the session names" in labels.warnings()[0]
    assert findings(labels, scans) == [BASELINE, (71.5, None)]
    labels, scans = sessions(root, "age", **{"2": 70, "1": 72})
    timeline = labels.timeline(scans)
    assert (course(timeline), timeline.timed_by, labels.warnings()) == ([("2", 0), ("1", 1.5)], "dates", [])


@pytest.mark.parametrize(
    ("visits", "words"),
    [
        (
            {"M000": "2001-01-01 | ", "M024": "2012-01-01 | "},
            "11.0 years apart by the dates, but 2.0 by the s",
        ),
        ({"M000": "2010-01-01 | ", "M012": "2001-01-01 | "}, "but in the other order by the session names"),
        ({"M000": "2010-01-01 | ", "M012": "2012-01-20 | "}, "but 1.0 by the session names"),
        ({"a": "2001-01-01 | 70", "b": "2012-01-01 | 72"}, "but 2.0 by the ages in whole years"),
        ({"M000": " | 70.2", "M024": " | 77.2"}, "7.0 years apart by the ages, but 2.0"),
        ({"1": "2010-01-01 | ", "2": "9999-12-31 | "}, "over 50 years apart by the dates"),
        ({"1": "9999-12-31 | ", "2": "2012-01-01 | "}, "over 50 years apart by the dates"),
        ({"M000": "2010-01-01 | ", "M012": "2011-01-01 | ", "M024": "2021-01-01 | "}, "and ses-M024 are 11"),
    ],
)
def test_a_mistyped_date_or_age_gives_no_time_and_is_named(root, visits, words):
    labels, scans = sessions(root, "acq_time | age", **visits)
    timeline = labels.timeline(labels.orderable(scans))
    assert [visit.years for visit in timeline.visits] == [0] + [None] * (len(scans) - 1)
    assert words in timeline.advice and timeline.advice in labels.warnings()[0]
    assert labels.row(scans[-1]).get("diagnosis") is None
    assert labels.row(scans[-1])["age"] in (None, "72", "77.2")


def test_late_visits_and_a_fault_in_a_visit_without_a_scan_cost_no_rate(root):
    rows = "M000 | 2010-01-01 | 70\nM012 | 2001-01-01 | 71\nM024 | 2012-08-01 | 72\nM120 | 2021-03-01 | 81\n"
    write(root, "sub-1/sub-1_sessions.tsv", f"session_id | acq_time | age\n{rows}")
    scans = scanned(root, "1", "M000", "M024", "M120")
    labels = Labels(root, scans)
    assert course(labels.timeline(scans)) == [("M000", 0), ("M024", 2.6), ("M120", 11.2)]


@pytest.mark.parametrize("cap", [89, 90])
def test_an_age_that_may_be_capped_gives_an_order_but_no_time(root, cap):
    labels, scans = sessions(root, "age", x=cap, y=87.5)
    assert course(labels.timeline(scans)) == [("y", 0), ("x", None)]
    labels, scans = sessions(root, "age", x=cap, y=91.5)
    assert course(labels.timeline(scans)) == [("x", 0), ("y", 91.5 - cap)]


def test_a_date_whose_year_may_be_at_either_end_is_not_guessed(root):
    labels, scans = sessions(root, "acq_time", x="12-03-04", y="10-01-20")
    assert not labels.timeline(scans).ordered and "YYYY-MM-DD" in labels.warnings()[0]


def test_the_units_of_participants_json_hold_for_sessions_too(root):
    write(root, "participants.json", '{"age": {"Units": "months"}}')
    labels, scans = sessions(root, "age", x=120, y=96)
    assert [age for age, _ in findings(labels, scans)] == [10, 8]


def test_an_only_row_that_names_the_follow_up_is_not_the_baselines(root):
    scans = scanned(root, "1", "1", "2")
    labels = Labels(write(root, "labels.csv", "participant_id,visit,age,diagnosis\n1,2,72,AD\n"), scans)
    assert findings(labels, scans) == [NOTHING, (72, "AD")]


def test_the_date_of_the_t1w_counts_and_not_that_of_another_scan(root):
    scans = scanned(root, "1", "a", "b", dates=["2010-01-01"])
    table = "filename | acq_time\npet/x_pet.nii | 2009-01-01\nanat/sub-1_ses-b_T1w.nii.gz | 2011-01-01\n"
    write(root, "sub-1/ses-b/sub-1_ses-b_scans.tsv", table)
    assert course(Labels(root, scans).timeline(scans)) == [("a", 0), ("b", 1)]


def test_one_scans_tsv_may_date_all_sessions(root):
    scans = scanned(root, "1", "z", "a")
    rows = [
        f"ses-{name}/anat/sub-1_ses-{name}_T1w.nii.gz | {year}-01-01"
        for name, year in (("z", 2010), ("a", 2011))
    ]
    write(root, "sub-1/sub-1_scans.tsv", "\n".join(["filename | acq_time", *rows]))
    assert course(Labels(root, scans).timeline(scans)) == [("z", 0), ("a", 1)]


def test_a_faulty_scans_tsv_is_a_warning(root):
    scans = scanned(root, "1", "1", "2", dates=["2010-01-01 | extra"])
    labels = Labels(root, scans)
    assert findings(labels, scans) == [BASELINE, NOTHING]
    assert "sub-1_ses-1_scans.tsv, line 2: 3 cells under 2 columns" in labels.warnings()[0]


def test_dates_of_two_files_are_compared_unless_one_is_shifted(root):
    for day, expected in (("2012-01-01", [("b", 0), ("a", 2)]), ("1912-01-01", [("a", None), ("b", None)])):
        scanned(root, "1", "a", dates=[day])
        labels, scans = sessions(root, "acq_time", a="n/a", b="2010-01-01")
        assert course(labels.timeline(scans)) == expected


def test_one_date_for_all_visits_does_not_make_them_one_day(root):
    labels, scans = sessions(root, "acq_time", M000="1900-01-01", M024="1900-01-01")
    assert course(labels.timeline(scans)) == [("M000", 0), ("M024", 2)]
    labels, scans = sessions(root, "acq_time", v1="1900-01-01", v2="1900-01-01")
    assert course(labels.timeline(scans)) == [("v1", 0), ("v2", None)]


def test_a_rescan_on_the_same_day(root):
    labels, scans = sessions(root, "acq_time", z="2010-01-01T09:00", a="2010-01-01T09:20")
    assert course(labels.timeline(scans)) == [("z", 0), ("a", 0)]
    labels, scans = sessions(root, "acq_time", z="2010-01-01", a="2010-01-01T09:20")
    assert not labels.timeline(scans).ordered
    assert findings(labels, scans) == [NOTHING, NOTHING]


def test_one_missing_age_does_not_discard_the_rest(root):
    labels, scans = sessions(root, "age", z="70.2", k="n/a", a="72.7")
    assert list(map(labels.visit_number, scans)) == [0, 2, 1]
    assert not labels.timeline(scans).ordered
    timeline = labels.timeline(labels.orderable(scans))
    assert (course(timeline), timeline.timed_by, timeline.advice) == ([("z", 0), ("a", 2.5)], "ages", "")


def test_a_name_places_the_visit_that_has_no_date(root):
    labels, scans = sessions(root, "acq_time", M000="2010-01-01", M012="n/a", M024="2012-03-01")
    timeline = labels.timeline(scans)
    assert (course(timeline), timeline.timed_by) == (
        [("M000", 0), ("M012", 1), ("M024", 2.2)],
        "session names",
    )
    assert labels.timeline(scans[::2]).timed_by == "dates"


def test_whole_and_capped_ages_give_no_more_than_they_hold(root):
    labels, scans = sessions(root, "age", v1="85", v2="85", v3="87", v4="89+")
    timeline = labels.timeline(scans)
    assert course(timeline) == [("v1", 0), ("v2", None), ("v3", 2), ("v4", None)]
    assert timeline.timed_by == "ages in whole years"


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("01/14/2010", "01/02/2011", [("z", 0), ("a", 1)]),
        ("14/01/2010", "01/07/2011", [("z", 0), ("a", 1.5)]),
        ("01.02.2010", "01.08.2010", [("z", 0), ("a", 0.5)]),
        ("1/14/10", "1/2/11", [("z", 0), ("a", 1)]),
        ("14-Jan-2010", "July 14, 2011", [("z", 0), ("a", 1.5)]),
        ("40192", "2011-01-14", [("z", 0), ("a", 1)]),
        ("2010/02/01", "2010/8/1", [("z", 0), ("a", 0.5)]),
        ("01/02/2010", "03/04/2012", [("z", 0), ("a", None)]),
        ("01/02/2010", "02/01/2010", [("a", None), ("z", None)]),
        ("2010", "March 2011", [("a", None), ("z", None)]),
    ],
)
def test_dates_are_read_as_far_as_their_column_settles_them(root, early, late, expected):
    labels, scans = sessions(root, "acq_time", z=early, a=late)
    assert course(labels.timeline(scans)) == expected


def test_unsettled_dates_do_not_matter_where_names_give_the_order(root):
    labels, scans = sessions(root, "acq_time", M000="03/04/2010", M018="10/02/2011")
    assert findings(labels, scans) == [BASELINE, (71.5, None)]
    assert labels.warnings() == []


def test_a_session_with_neither_t1w_nor_row_is_no_visit(root):
    write(root, "sub-1/ses-meg/meg/sub-1_ses-meg_task-rest_meg.fif", "")
    write(root, "sub-1/ses-bl/anat/sub-1_ses-bl_T2w.nii", "")
    scans = scanned(root, "1", "mri")
    assert findings(Labels(root, scans), scans) == [BASELINE]
    write(root, "sub-1/sub-1_sessions.tsv", "session_id | mmse\nses-meg | 29\n")
    labels = Labels(root, scans)
    assert findings(labels, scans) == [NOTHING]
    assert "ses-mri and ses-meg is unknown" in labels.warnings()[0]
    write(root, "sub-1/sub-1_sessions.tsv", "session_id | date\nses-meg | 2010-01-14\nses-mri | 2010-01-14\n")
    assert findings(Labels(root, scans), scans) == [BASELINE]


def test_runs_are_one_visit(root):
    scans = [Scan(f"sub-1_ses-{name}") for name in ("1_run-2", "1_run-10", "2")]
    visits = Labels(root, scans).timeline(scans[::-1]).visits
    assert [visit.scans for visit in visits] == [tuple(scans[:2]), tuple(scans[2:])]


def test_history_has_the_visits_without_a_scan(root):
    write(
        root, "sub-1/sub-1_sessions.tsv", "session_id | diagnosis\nM036 | AD\nM012 | MCI\nM000 | CN\nx | CN\n"
    )
    (scan,) = scanned(root, "1", "M012")
    history = Labels(root, [scan]).history(scan)
    assert [(years, row["diagnosis"]) for years, row in history] == [
        (-1, "CN"),
        (0, "MCI"),
        (2, "AD"),
        (None, "CN"),
    ]


@st.composite
def true_visits(draw):
    """Days since the first visit, and a name, a date and an age for each, any of which may say nothing."""
    days = [0, *itertools.accumulate(draw(st.lists(st.integers(60, 900), min_size=1, max_size=5)))]
    letters, visits = draw(st.permutations("abcdef")), []
    for number, day in enumerate(days):
        name = draw(st.sampled_from([letters[number], f"v{number + 8}", f"d{day:04}"]))
        dated, aged = draw(st.booleans()), draw(st.booleans())
        when = date(2010, 1, 1) + timedelta(day) if dated else "n/a"
        visits.append((day, name, f"1,{name},{when},{f'{70.1 + day / 365.25:.3f}' if aged else 'n/a'}\n"))
    return visits


@settings(max_examples=150)
@given(true_visits(), st.randoms())
def test_what_is_claimed_is_true_whatever_is_missing(tmp_path_factory, visits, random):
    rows = random.sample([row for *_, row in visits], len(visits))
    text = "subject,session,date,age\n" + "".join(rows)
    write(root := tmp_path_factory.getbasetemp() / "true", "sub-1/sub-1_sessions.tsv", text)
    write(root, "participants.tsv", "subject,diagnosis\n1,CN\n")
    day_of = {Scan(f"sub-1_ses-{name}"): day for day, name, _ in visits}
    scans = list(day_of)
    labels = Labels(root, random.sample(scans, len(scans)))
    assert all(labels.row(scan).get("diagnosis") is None for scan in scans[1:])
    for scan, day in day_of.items():
        assert (age := labels.row(scan)["age"]) is None or float(age) == pytest.approx(
            70.1 + day / 365.25, abs=0.01
        )
    timeline = labels.timeline(labels.orderable(scans))
    assert timeline.ordered and timeline.scans == sorted(timeline.scans, key=day_of.get)
    for scan in timeline.scans:
        true = (day_of[scan] - day_of[timeline.scans[0]]) / 365.25
        assert timeline.years(scan) is None or timeline.years(scan) == pytest.approx(true, abs=0.01)
    for (first, one), (second, other) in itertools.combinations(zip(scans, visits, strict=True), 2):
        if any("n/a" not in one[2].split(",")[at] + other[2].split(",")[at] for at in (2, 3)):
            assert labels.timeline([second, first]).scans == [first, second]
            assert labels.timeline([second, first]).years(second) is not None


readings = st.dictionaries(st.sampled_from("abcde"), st.integers(0, 4).map(lambda time: (time, time)))


@settings(max_examples=150)
@given(
    st.lists(readings.map(lambda read: Clock("ages", read)), min_size=1, max_size=3), st.permutations("abcde")
)
def test_clocks_that_contradict_each_other_still_give_one_order(clocks, names):
    order = Chronology("sub-1", names, clocks)
    assert order.sessions == Chronology("sub-1", "abcde", clocks).sessions
    for first, second in itertools.combinations(order.sessions, 2):
        assert not order.before(second, first)
    for first, second, third in itertools.permutations(names, 3):
        assert order.before(first, third) or not (order.before(first, second) and order.before(second, third))
    best, times = clocks[0].readings, order.years_from(names[0])
    assert all(order.before(a, b) for a, b in itertools.permutations(best, 2) if best[a] < best[b])
    assert all(times[a] <= times[b] for a, b in itertools.permutations(times, 2) if order.before(a, b))
