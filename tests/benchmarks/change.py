"""Measure change between the rescans in ADFLOW_TEST_DATA, and print the table of docs/validation.md.

    python -m tests.benchmarks.change OUT_DIR [--parts rescans hippocampus brain alone horn shading...]

Every part runs the ``adflow`` command and reads its tables. A second run resumes, so give new code a new
folder. The cost is in ``speed.py --parts visits``.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from adflow.anatomy.conform import conform
from adflow.bids import names
from adflow.bids.names import Person, Scan
from adflow.bids.tsv import MISSING, read_tsv
from adflow.imaging import template
from adflow.imaging.image import load_image
from tests import planted
from tests.benchmarks.study import cpu_seconds
from tests.benchmarks.usage import measure, print_table
from tests.datasets import BIN, REAL_DATA, link_scan, make_dataset

HEADS, STRIPPED = ("0012", "0019", "0179", "0339", "0352"), ("0101", "0117", "0395")
DAMAGED = "0352"
"""Its second file has a blank slice through the right hippocampus, and 16 slices that lie one slice off."""
SIDES = ("left_hippocampus", "right_hippocampus")
RAW = "T1w.nii.gz"
OPTIONS = ("--model", "none", "--nprocs", "1")


def visit(person, number):
    return Scan(f"sub-{person}_ses-{number}")


def raw_file(person, number):
    if person in STRIPPED:
        return visit(person, number).path(REAL_DATA / "malc", RAW)
    return Scan(f"sub-{person}_run-{number}").path(REAL_DATA / "oasis1-heads", RAW)


def changes(folder, people, make):
    """The percent change by person and region. ``make(person, number)`` gives a scan that is missing."""
    bids, out = folder / "bids", folder / "out"
    for person, number in ((person, number) for person in people for number in (1, 2)):
        if not visit(person, number).path(bids, RAW).exists():
            make_dataset(bids, {visit(person, number).name: make(person, number)})
    subprocess.run(
        [BIN / "adflow", bids, out, "participant", *OPTIONS], check=True, stdout=subprocess.DEVNULL
    )
    tables = {person: Person(f"sub-{person}").path(out, names.CHANGE) for person in people}
    return {person: _second_visit(table) for person, table in tables.items()}


def _second_visit(table):
    rows = read_tsv(table) if table.exists() else []
    known = (row for row in rows if row["session_id"] == "ses-2" and row["change_percent"] != MISSING)
    return {row["region"]: float(row["change_percent"]) for row in known}


@cache
def unchanged(root):
    return changes(root / "rescans", HEADS + STRIPPED, lambda *scan: raw_file(*scan).read_bytes())


def sound_and_all(found, regions, describe):
    """The cells of a row: without the damaged pair, and with it."""
    sound = [own[region] for person, own in found.items() if person != DAMAGED for region in regions]
    damaged = [found[DAMAGED].get(region) for region in regions if DAMAGED in found]
    given = [value for value in damaged if value is not None]
    both = f"{describe(np.array(sound + given))}; {len(damaged) - len(given)} withheld" if damaged else ""
    return {"Sound pairs": describe(np.array(sound)), "With the damaged pair": both}


def size(values):
    return f"{np.abs(values).mean():.2f}% (RMS {np.sqrt(np.mean(values**2)):.2f}, n = {len(values)})"


def loss(values):
    return f"{-values.mean():.2f}% (SD {values.std(ddof=1):.2f}, n = {len(values)})"


def rescans(root):
    found = unchanged(root)
    for name, regions in (
        ("a hippocampus", SIDES),
        ("the brain", ["brain"]),
        ("the ventricles", ["ventricles"]),
    ):
        yield f"Mean absolute change of {name}", sound_and_all(found, regions, size)
    for name, people in (("whole heads", HEADS), ("stripped scans", STRIPPED)):
        for part, regions in (("A hippocampus", SIDES), ("The brain", ["brain"])):
            yield f"{part}, in {name} alone", sound_and_all({p: found[p] for p in people}, regions, size)


def hippocampi(head, derivatives):
    labels = load_image(derivatives(names.REGIONS)).data
    return [head.with_data(labels == index) for index in template.region_indices("Hippocampus")]


def shrink_hippocampi(head, derivatives):
    for mask in hippocampi(head, derivatives):
        head = planted.shrink(head, *planted.enclosing_ellipsoid(mask), 0.95)
    return head


def shrink_alone(head, derivatives, factor=0.95):
    for mask in hippocampi(head, derivatives):
        head = planted.shrink_alone(head, mask, factor, reach_mm=5)
    return head


def widen_horns(head, derivatives):
    csf = np.quantile(head.data[load_image(derivatives(names.TISSUE_LABELS)).data == 3], 0.35)
    return planted.widen_horns(head, hippocampi(head, derivatives), csf, 0.95)


def shrink_brain(head, derivatives):
    return planted.atrophy_in_skull(head, load_image(derivatives(names.BRAIN_MASK)), 0.98)


def another_day(head, seed, drift):
    """The head turned by about 6° and moved by about 4 mm, with a new bias and ``drift`` in each axis."""
    random, grid = np.random.default_rng(seed), head.grid
    motion = planted.rigid_motion(random.normal(0, 3.5, 3), random.normal(0, 2.3, 3))
    motion[:3, :3] *= 1 + random.choice([-drift, drift], 3)
    motion[:3, 3] += grid.center - motion[:3, :3] @ grid.center
    data = ndimage.affine_transform(head.data, np.linalg.solve(grid.affine, motion @ grid.affine)).clip(min=0)
    for axis, (count, spacing) in enumerate(zip(grid.shape, grid.spacing, strict=True)):
        wave = np.sin(np.arange(count) * spacing / 40 + random.uniform(0, 2 * np.pi))
        np.moveaxis(data, axis, -1)[...] *= np.exp(0.15 * wave).astype(np.float32)
    return head.with_data(data)


def plant(root, *, name, label, change, regions, moved=True, people=HEADS):
    """The change goes into the raw second scan. The first scan's results are those of the rescans."""
    source, folder = root / "rescans", root / name
    unchanged(root)
    if not folder.exists():
        left_out = [
            "*ses-2*",
            "*change*",
            "group*",
            *(f"sub-{p}*" for p in HEADS + STRIPPED if p not in people),
        ]
        shutil.copytree(source, folder, copy_function=os.link, ignore=shutil.ignore_patterns(*left_out))

    def make(person, number):
        head = change(
            conform(raw_file(person, number), fill_blank=False)[0],
            partial(visit(person, number).path, source / "out"),
        )
        drift = 0.01 if person in HEADS else 0  # Without a skull it would count as change.
        return another_day(head, int(person), drift) if moved else head

    yield label, sound_and_all(changes(folder, people, make), regions, loss)


def reverse(root):
    forward = {person: unchanged(root)[person] for person in (HEADS[1], STRIPPED[0])}
    backward = changes(root / "reversed", forward, lambda person, n: raw_file(person, 3 - n).read_bytes())
    sums = [
        np.log1p(np.array([own[r], backward[p][r]]) / 100).sum() for p, own in forward.items() for r in own
    ]
    text = f"{100 * np.abs(sums).max():.3f}% (two pairs, every region)"
    yield "Scans swapped: the largest sum of the two log changes", {"Sound pairs": text}


def shading(root):
    """One acquisition, with and without an array coil's shading."""
    unchanged(root)

    def make(person, number):
        if person == "coil":
            return (
                Scan(f"sub-prisma_rec-{('norm', 'raw')[number - 1]}")
                .path(REAL_DATA / "coil", RAW)
                .read_bytes()
            )
        head = conform(raw_file(person, 1))[0]
        brain = load_image(visit(person, 1).path(root / "rescans/out", names.BRAIN_MASK))
        return head if number == 1 else planted.under_array_coil(head, brain)

    for person, found in changes(root / "shading", ["coil", HEADS[2]], make).items():
        worst, tissue = max(found, key=lambda region: abs(found[region])), found["brain"]
        text = f"brain {tissue:+.2f}%, hippocampus {found['hippocampus']:+.2f}%, {worst} {found[worst]:+.2f}%"
        label = "The real pair from an array coil" if person == "coil" else "A shaded copy"
        yield f"{label}: the last is the worst region", {"Sound pairs": text}


def visit_rows(root, counts=(2, 10, 20)):
    """The whole command for a person whose scans are done: the comparison, its maps and the report."""
    person, source = HEADS[1], root / "rescans"
    changes(source, [person], lambda *scan: raw_file(*scan).read_bytes())
    others = shutil.ignore_patterns(
        "*change*", "*.html", *(f"sub-{p}" for p in HEADS + STRIPPED if p != person)
    )
    for count in counts:
        with tempfile.TemporaryDirectory(dir=root) as folder:
            shutil.copytree(source, folder, copy_function=os.link, ignore=others, dirs_exist_ok=True)
            roots = Path(folder, "bids"), Path(folder, "out")
            for number in range(3, count + 1):
                link_scan(roots, visit(person, 1 + number % 2), visit(person, number))
            before = cpu_seconds()
            usage = measure([BIN / "adflow", *roots, "participant", *OPTIONS])
            yield {
                "Visits": count,
                "CPU-seconds": f"{cpu_seconds() - before:.1f}",
                "Peak GB, one process": f"{usage.largest_gb:.2f}",
            }


_FOCAL = {"moved": False, "people": HEADS[:4]}
_PLANTS = {
    "hippocampus": (
        "5% of each hippocampus, another day",
        shrink_hippocampi,
        SIDES,
        {"people": HEADS + STRIPPED},
    ),
    "brain": ("2% of the brain, another day", shrink_brain, ["brain"], {}),
    "in-place": ("5% of each hippocampus, nothing else", shrink_hippocampi, SIDES, {"moved": False}),
    "alone": ("5% of each hippocampus, with nothing moved beyond 5 mm", shrink_alone, SIDES, _FOCAL),
    "slight": ("The same with 2%", partial(shrink_alone, factor=0.98), SIDES, _FOCAL),
    "horn": ("5% of each hippocampus turned to CSF, with nothing moved", widen_horns, SIDES, _FOCAL),
}
PARTS = {"rescans": rescans, "reversed": reverse, "shading": shading} | {
    name: partial(plant, name=name, label=label, change=change, regions=regions, **options)
    for name, (label, change, regions, options) in _PLANTS.items()
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    print_table(
        {"Measure": label, "Sound pairs": "", "With the damaged pair": ""} | cells
        for part in arguments.parts
        for label, cells in PARTS[part](arguments.out_dir.absolute())
    )


if __name__ == "__main__":
    main()
