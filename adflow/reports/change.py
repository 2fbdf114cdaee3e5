"""Change over time, laid out for ``templates/change.html``: a person's course, and a group's rates."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from adflow.anatomy.change.course import BRAIN, VENTRICLES, Row, Times, stored_times
from adflow.bids import names
from adflow.bids.derivatives import published_scanner
from adflow.bids.names import Person, Scan
from adflow.bids.results import Result
from adflow.reports.page import plain
from adflow.reports.scatter import X_SPAN, Y_SPAN, Axis, axis
from adflow.reports.slices import Figure, Panel, Plane, Volume, greys, tint
from adflow.stats.rates import rates
from adflow.study.change import read_change, split_flags
from adflow.study.flags import excluding

RESCAN_SD = {"left_hippocampus": 0.7, "right_hippocampus": 0.7, BRAIN: 0.3, VENTRICLES: 1.0}
"""The root mean square change in percent between rescans, rounded up (docs/validation.md)."""
KEY_REGIONS = (
    BRAIN,
    VENTRICLES,
    "hippocampus",
    "left_hippocampus",
    "right_hippocampus",
    "amygdala",
    "entorhinal",
)

_PLANES = (Plane(0, -26), Plane(1, -22), Plane(2, -16), Plane(2, 12))
_MAP_SIGMA_MM = 3
_LEAST_SHOWN, _MOST_SHOWN, _SHADES = 3, 12, 12
"""The limits are in percent. Smoothed maps of rescans stay under the lower one nearly everywhere."""
_ALPHAS = np.linspace(70, 235, _SHADES, dtype=int).tolist()
_COLOURS = [*((0, 110, 255, alpha) for alpha in _ALPHAS), *((255, 60, 0, alpha) for alpha in _ALPHAS)]


@dataclass(frozen=True)
class Plot:
    title: str
    x_label: str
    x: Axis
    y: Axis
    error: float
    """Half the height of the band around no change, in percent."""
    points: list[tuple[float, float]]


@dataclass(frozen=True)
class CourseSection:
    scans: list[dict[str, Any]]
    """Each with its row's cells and its scanner's, earliest first."""
    regions: dict[str, dict[str, Any]]
    """Each with its rate's cells, and ``rows``."""
    key_regions: Sequence[str]
    flags: list[str]
    plots: list[Plot]
    map: Figure | None


def read_course(out_dir: Path, person: Person, results: Sequence[Result], space: str) -> CourseSection | None:
    """None if the person's change was not measured, or was measured from other results."""
    if not (rows := read_change(out_dir, person, results)):
        return None
    times = stored_times(rows)
    regions: dict[str, Row] = {rate["region"]: rate | {"rows": []} for rate in rates(rows)}
    for row in rows:
        regions[row["region"]]["rows"].append(row)
    return CourseSection(
        [row | published_scanner(out_dir, Scan(row["scan"])) for row in regions[BRAIN]["rows"]],
        regions,
        KEY_REGIONS,
        _flags({name: regions[name] for name in KEY_REGIONS}),
        [plot for name in RESCAN_SD if (plot := _plot(name, regions[name]["rows"], times))],
        _map(out_dir, person, times, space),
    )


def _plot(region: str, rows: Sequence[Row], times: Times) -> Plot | None:
    """Against the years if all are known, and else against the visits' order."""
    if not (rows := [row for row in rows if row["change_percent"] is not None]):
        return None
    error, changes = 2 * RESCAN_SD[region], [row["change_percent"] for row in rows]
    if len(times.years) == len(times.order) and times.slope_weights():
        label, when = "years since the first scan", [row["years"] for row in rows]
        x = axis(when, X_SPAN)
    else:
        visits = list(dict.fromkeys(row["session_id"] for row in rows))
        label, when = "visit", [1 + visits.index(row["session_id"]) for row in rows]
        x = Axis(list(range(1, len(visits) + 1)), X_SPAN)
    title = f"{plain(region)}, change in %"
    y = axis([1.4 * error, -1.4 * error, *changes], Y_SPAN)
    return Plot(title, label, x, y, error, list(zip(when, changes, strict=True)))


def _map(out_dir: Path, person: Person, times: Times, space: str) -> Figure | None:
    if not times.order or not (file := person.path(out_dir, names.change_map(space, "total"))).exists():
        return None
    change = Volume.open(file)
    inside, sigma = change.stored != 0, _MAP_SIGMA_MM / change.grid.spacing
    weights = ndimage.gaussian_filter(inside.astype(np.float32), sigma).clip(min=1e-3)
    smooth = Volume(ndimage.gaussian_filter(change.stored, sigma) / weights * inside, 1, change.affine)
    brain = Volume.open(times.order[0].path(out_dir, names.in_space(space, names.PREPROC_T1W)))
    panels = []
    for plane, picture in zip(_PLANES, greys([brain.cut(plane) for plane in _PLANES]), strict=True):
        values = smooth.cut(plane)
        shade = np.interp(np.abs(values), (_LEAST_SHOWN, _MOST_SHOWN), (1, _SHADES)).astype(int)
        labels = (shade + _SHADES * (values > 0)) * (np.abs(values) >= _LEAST_SHOWN)
        panels.append(Panel(plane, picture, tint(labels, _COLOURS)))
    caption = (
        "From the first visit to the last, smoothed. Blue has shrunk and red has grown: faint at "
        f"{_LEAST_SHOWN}%, and solid from {_MOST_SHOWN}%. Patches also appear between two scans of one day."
    )
    return Figure("Local change in volume", caption, panels)


def summarise_rates(group_rates: Sequence[Row], keep_flagged: bool = False) -> dict[str, Any]:
    """For the group's page: the key ``regions`` with their quartiles, and the ``people`` with their rates."""
    people: dict[str, dict[str, Row]] = defaultdict(dict)
    for row in group_rates:
        if row["region"] in KEY_REGIONS:
            people[row["participant_id"]][row["region"]] = row
    counted = [own for own in people.values() if keep_flagged or not excluding(own[BRAIN]["flags"])]
    regions = {}
    for name in KEY_REGIONS:
        known = [rate for own in counted if (rate := own[name]["percent_per_year"]) is not None]
        regions[name] = (len(known), np.percentile(known, (50, 25, 75)).tolist() if known else [None] * 3)
    flags = {person: _flags(own) for person, own in people.items()}
    return {
        "regions": regions,
        "people": dict(people),
        "flags": flags,
        "left_out": len(people) - len(counted),
    }


def _flags(regions: Mapping[str, Row]) -> list[str]:
    """Each flag once. A flag that only some regions have is followed by their names."""
    found = defaultdict(list)
    for name, row in regions.items():
        for flag in split_flags(row["flags"]):
            found[flag].append(plain(name).lower())
    return [flag if len(own) == len(regions) else f"{flag} ({', '.join(own)})" for flag, own in found.items()]
