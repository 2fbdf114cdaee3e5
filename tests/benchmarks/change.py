"""Change between rescans, and losses planted in the second scan, read from the command's tables."""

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
from tests.benchmarks.runs import IMAGES_ONLY, RAW
from tests.benchmarks.tables import NO_TARGET, Target, at_most, figure, scored, stated, within
from tests.benchmarks.usage import cpu_usage
from tests.datasets import BIN, REAL_DATA, link_scan, make_dataset

HEADS, STRIPPED = ("0012", "0019", "0179", "0339", "0352"), ("0101", "0117", "0395")
DAMAGED = "0352"
"""Its second file has a blank slice through the right hippocampus, and 16 slices that lie one slice off."""
SIDES = ("left_hippocampus", "right_hippocampus")
SOUND_HEADS = tuple(person for person in HEADS if person != DAMAGED)
OPTIONS = (*IMAGES_ONLY, "--nprocs", "1")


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
    """A change that is withheld is NaN."""
    rows = (row for row in read_tsv(table) if row["session_id"] == "ses-2")
    return {row["region"]: float(row["change_percent"].replace(MISSING, "nan")) for row in rows}


@cache
def unchanged(root):
    return changes(root / "change", HEADS + STRIPPED, lambda *scan: raw_file(*scan).read_bytes())


def of(found, people, regions):
    return np.array([found[person][region] for person in people for region in regions])


def rescan_rows(root):
    found = unchanged(root)
    for name, regions, target in (
        ("a hippocampus", SIDES, at_most(0.7)),
        ("the brain", ["brain"], at_most(0.25)),
        ("the ventricles", ["ventricles"], NO_TARGET),
    ):
        whole, stripped = (np.abs(of(found, people, regions)) for people in (SOUND_HEADS, STRIPPED))
        both = np.r_[whole, stripped]
        note = f"RMS {np.sqrt(np.mean(both**2)):.2f}, worst {both.max():.1f}"
        yield scored(f"Mean absolute change of {name}", both.mean(), ".2f", "%", target, note)
        yield scored(
            "The same in whole heads, and in stripped ones",
            [whole.mean(), stripped.mean()],
            ".2f",
            "%",
            target,
        )
    damaged = np.array(list(found[DAMAGED].values()))
    text = f"{np.isnan(damaged).sum()} of {len(damaged)}; {np.nanmax(np.abs(damaged)):.1f}%"
    yield stated("The damaged pair: measures withheld; the largest other change", text)
    yield reverse(root)
    yield from shading(root)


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


def plant(root, name, change, people, moved):
    """The change goes into the raw second scan. The first scan's results are those of the rescans."""
    source, folder = root / "change", root / f"change-{name}"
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

    return changes(folder, people, make)


def reverse(root):
    forward = {person: unchanged(root)[person] for person in (HEADS[1], STRIPPED[0])}
    backward = changes(
        root / "change-reversed", forward, lambda person, n: raw_file(person, 3 - n).read_bytes()
    )
    sums = [
        np.log1p(np.array([own[r], backward[p][r]]) / 100).sum() for p, own in forward.items() for r in own
    ]
    label = "Largest effect of swapping the two scans, in two pairs"
    return scored(label, 100 * np.nanmax(np.abs(sums)), ".3f", "%", at_most(0.05))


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
        brain = load_image(visit(person, 1).path(root / "change/out", names.BRAIN_MASK))
        return head if number == 1 else planted.under_array_coil(head, brain)

    for person, found in changes(root / "change-shading", ["coil", HEADS[2]], make).items():
        values = [found["brain"], found["hippocampus"], np.nanmax(np.abs(list(found.values())))]
        label = "The coil's two reconstructions" if person == "coil" else "A head against a shaded copy"
        yield scored(f"{label}: brain, hippocampus, worst region", np.abs(values), ".2f", "%", within(0.15))


def loss_rows(root):
    everyone, slight = SOUND_HEADS + STRIPPED, partial(shrink_alone, factor=0.98)
    losses = {
        "brain": ("2% of the brain, inside the skull †", shrink_brain, Target(1.7, 2.3)),
        "hippocampus": (
            "5% of each hippocampus, with the tissue around it †",
            shrink_hippocampi,
            Target(4.4, 5.6),
        ),
        "alone": ("5% of each hippocampus, with nothing moved beyond 5 mm", shrink_alone, Target(4, 6)),
        "slight": ("2% in the same way", slight, NO_TARGET),
        "horn": ("5% of each hippocampus turned to CSF, with nothing moved", widen_horns, Target(4, 6)),
    }
    for name, (label, change, target) in losses.items():
        people = everyone if name == "hippocampus" else SOUND_HEADS
        found = plant(root, name, change, people, moved=label.endswith("†"))
        lost = -of(found, people, ["brain"] if name == "brain" else SIDES)
        yield {
            "Planted loss": label,
            "Read": figure(lost.mean(), ".2f", "%", target),
            "SD": f"{lost.std(ddof=1):.2f}",
            "Least": figure(lost.min(), ".1f", "%"),
            "n": len(lost),
            "Target": target.text("%"),
        }


def visit_costs(root, counts):
    """The whole command for a person whose scans are done: the comparison, its maps and the report."""
    person, source = HEADS[1], root / "change"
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
            yield cpu_usage([BIN / "adflow", *roots, "participant", *OPTIONS])


PARTS = {"change": rescan_rows, "losses": loss_rows}
