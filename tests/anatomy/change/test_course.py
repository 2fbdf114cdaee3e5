import pytest

from adflow.anatomy.change.course import Times, with_times
from adflow.bids.names import Scan

SCANS = tuple(map(Scan, ("sub-01_ses-1_run-1", "sub-01_ses-1_run-2", "sub-01_ses-2")))


@pytest.mark.parametrize(
    ("volumes", "expected"),
    [((99, 101, 90), [-1, 1, -10]), ((None, 100, 90), [None, 0, -10]), ((None, None, 90), [None] * 3)],
)
def test_change_is_from_the_mean_of_the_first_sessions_runs(volumes, expected):
    rows = [{"scan": s.name, "region": "brain", "volume_ml": v} for s, v in zip(SCANS, volumes, strict=True)]
    assert [row["change_percent"] for row in with_times(rows, Times(SCANS))] == expected
