"""Faults planted in real heads, whose results are compared with the clean scan's."""

import numpy as np

from adflow.bids import names
from adflow.bids.derivatives import error_note
from tests import faults
from tests.benchmarks.runs import column, one, percent_change, verdict, with_faults
from tests.benchmarks.tables import NO_TARGET, at_least, count, figure, within
from tests.scoring import correlation

HEADS = {"MNE's 1 mm head": ("heads", "sub-ecog"), "A 2 mm IXI head, aged 81": ("ixi", "sub-IXI538")}
TISSUES = ("gm_ml", "wm_ml", "csf_ml")
SAME = {
    "Turned by 90°, origin 540 mm off": lambda head, _: faults.relabelled(head, (0, 90, 0), (300, -400, 200)),
    "Oblique header, shear, NaN and bright voxels": lambda head, brain: faults.relabelled(
        faults.spiked(head, brain), (100, 30, -60), (-300, 400, 200), shear=0.005
    ),
    "Turned and resampled": lambda head, _: faults.turned(head, (35, -30, 40)),
}
USABLE = {
    "Strong bias field": faults.biased,
    "Defaced": faults.defaced,
    "Neck and shoulders": faults.with_shoulders,
    "Air zeroed and padded": lambda head, brain: faults.padded(faults.stripped(head, brain, 25), 70),
    "Stripped, biased and turned": lambda head, brain: faults.relabelled(
        faults.stripped(faults.biased(head, brain), brain), (90, 0, 0)
    ),
    "Stripped with 8 mm to spare": lambda head, brain: faults.stripped(head, brain, 8),
    "MP2RAGE": faults.mp2rage,
}
UNUSABLE = {
    "t2": lambda head, brain: faults.recontrasted(head, brain, 1000, 480, 330),
    "flair": lambda head, brain: faults.recontrasted(head, brain, 80, 600, 480),
    "standardised": faults.standardised,
    "half": lambda head, brain: faults.cropped(faults.blanked(head, brain, 0, high=0)),
    "slab": lambda head, brain: faults.cropped(faults.blanked(head, brain, 2, -30, 20)),
    "topless": lambda head, brain: faults.blanked(head, brain, 2, high=45),
    "overdefaced": lambda head, brain: faults.defaced(head, brain, -20),
    "noise": faults.noise,
}


def is_rejected(result):
    """By a check, and not by a crash."""
    if verdict(result) != "refused":
        return verdict(result) == "fail"
    cause = error_note(result.out, result.scan).read_text()
    return "unexpected" not in cause and "killed" not in cause


def change(clean, result, name, target):
    return figure(percent_change(*column([clean, result], name)), "+.1f", target=target)


def cells(work, clean):
    """For each row: its name, this head's cell and the target."""
    plants = SAME | USABLE
    numbered = {f"case{number}": plant for number, plant in enumerate(plants.values())}
    results = with_faults(work, "awkward", clean, numbered | {"atrophied": faults.atrophied} | UNUSABLE)
    warped, alike = names.in_space(names.MNI, names.PREPROC_T1W), []
    for label, result in zip(plants, map(results.get, numbered), strict=True):
        targets = [within(1)] * 3 if label in SAME else [within(5), within(5), NO_TARGET]
        cell = f"**{verdict(result)}**"
        if verdict(result) in ("pass", "warn"):
            cell = ", ".join(change(clean, result, *each) for each in zip(TISSUES, targets, strict=True))
            alike.append(correlation(result.image(warped).data, clean.image(warped).data))
        yield label, cell, targets[0].text() + ("" if label in SAME else " for GM and WM")
    least = at_least(0.95)
    cell = figure(min(alike), ".3f", target=least)
    yield "All of these: the least r with the clean scan in template space", cell, least.text()
    cell = change(clean, results["atrophied"], "icv_ml", within(1))
    yield "Brain shrunk by a fifth: intracranial volume", cell, within(1).text()
    rejected = np.array([is_rejected(results[name]) for name in UNUSABLE])
    yield "Unusable scans that fail or are refused", count(rejected, at_least(len(rejected))), "all"


def awkward_rows(work):
    columns = [cells(work, one(work, *head)) for head in HEADS.values()]
    for row in zip(*columns, strict=True):
        labels, measured, targets = zip(*row, strict=True)
        yield {"Planted": labels[0], **dict(zip(HEADS, measured, strict=True)), "Target": targets[0]}


PARTS = {"awkward": awkward_rows}
