"""Cohorts made from the raw ``ixi`` scans: with the stages of a planted disease, or with site effects."""

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine
from scipy import fft, ndimage

from adflow.bids.names import Scan
from adflow.imaging.image import load_image
from tests import faults
from tests.datasets import REAL_DATA
from tests.planted import rigid_motion

IXI = REAL_DATA / "ixi"
HIPPOCAMPI, ENTORHINAL, VENTRICLES = (47, 48), (116, 117), (51, 52)
"""Right and left, in the dataset's own labels, which adflow did not make."""
STAGES = {"CN": (0, 0), "MCI": (0.10, 0.15), "AD": (0.20, 0.30)}
"""The least and the most loss of each."""
REACH_MM = 6
"""How far the tissue around a shrinking region stretches to follow it."""
PATIENTS_AT_SITE = {"noisy": 0.85, "blurred": 0.65, "flat": 0.35, "ghosted": 0.15}


def by_age():
    return pd.read_csv(IXI / "participants.tsv", sep="\t").sort_values("age", ignore_index=True)


def stage_table():
    """Each ``head`` twice at each stage, as six participants whose ``copy`` numbers are in a random order."""
    stages = pd.DataFrame({"diagnosis": list(STAGES) * 2})
    table, random = by_age().merge(stages, how="cross"), np.random.default_rng(2)
    copies = table.groupby("participant_id")["age"].transform(lambda six: random.permutation(6) + 1)
    table["head"], table["copy"] = table["participant_id"], copies.astype(int)
    table["participant_id"] += "copy" + table["copy"].astype(str)
    table["loss"] = [round(random.uniform(*STAGES[stage]), 3) for stage in table["diagnosis"]]
    return table


def site_table():
    """The sites have the same ages. A label depends on the site alone."""
    table, random = by_age(), np.random.default_rng(1)
    table["site"] = np.resize(list(PATIENTS_AT_SITE), len(table))
    for site, people in table.groupby("site"):
        ill = random.permutation(len(people)) < round(PATIENTS_AT_SITE[site] * len(people))
        table.loc[people.index, "diagnosis"] = np.where(ill, "AD", "CN")
    return table


def _outward_field(mask, spacing):
    """Displacements in voxels whose divergence is positive in the mask, and cancels around it."""
    axes = np.meshgrid(*map(fft.fftfreq, mask.shape, spacing), indexing="ij")
    waves = 2 * np.pi * np.stack(axes)
    squared = (waves**2).sum(0).clip(min=1e-9)
    potential = fft.fftn(mask) * np.expm1(-squared * REACH_MM**2 / 2) / squared
    return fft.ifftn(1j * waves * potential, axes=(1, 2, 3)).real / spacing[:, None, None, None]


def _at(data, voxels, order=1):
    return ndimage.map_coordinates(data, voxels, order=order)


def shrinking_field(regions, loss):
    """Where each voxel is read from, so that each hippocampus and entorhinal cortex loses this share."""
    box = ndimage.find_objects(np.isin(regions.data, HIPPOCAMPI + ENTORHINAL).astype(int))[0]
    box = tuple(slice(max(axis.start - 12, 0), axis.stop + 12) for axis in box)
    masks = [(regions.data[box] == label).astype(float) for label in HIPPOCAMPI + ENTORHINAL]
    fields = np.stack([_outward_field(mask, regions.grid.spacing) for mask in masks])
    voxels, amounts = np.indices(masks[0].shape), np.zeros(len(masks))
    for _ in range(12):
        field = np.tensordot(amounts, fields, 1)
        left = np.array([_at(mask, voxels + field).sum() / mask.sum() for mask in masks])
        amounts += 1.5 * np.log(left / (1 - loss))
    assert np.allclose(left, 1 - loss, atol=0.005), left
    whole = np.zeros((3, *regions.grid.shape))
    whole[:, *box] = field
    return whole


def with_disease(head, regions, loss, random):
    """Every head is turned a little and resampled once, so that blur does not tell the patients.

    The room that a hippocampus gives up above and laterally becomes CSF, which widens the temporal horn.
    """
    middle = head.grid.center
    turn = rigid_motion(random.uniform(-3, 3, 3), middle + random.uniform(-1, 1, 3))
    to_voxels = np.linalg.solve(head.affine, turn @ rigid_motion((0, 0, 0), -middle) @ head.affine)
    turned = np.moveaxis(apply_affine(to_voxels, np.moveaxis(np.indices(head.grid.shape), 0, -1)), -1, 0)
    source = turned + [_at(axis, turned) for axis in shrinking_field(regions, loss)] if loss else turned
    data = _at(head.data, source, order=3).clip(min=0)
    csf = np.quantile(head.data[np.isin(regions.data, VENTRICLES)], 0.25)
    for label, side in zip(HIPPOCAMPI, (1, -1), strict=True) if loss else ():
        mask = (regions.data == label).astype(float)
        towards_horn = np.linalg.solve(head.affine[:3, :3], [side, 0, 1])
        faces_horn = np.tensordot(towards_horn, np.gradient(ndimage.gaussian_filter(mask, 1)), 1) < 0
        room = (_at(mask, turned) - _at(mask, source)).clip(0, 1) * _at(faces_horn.astype(float), turned)
        data += (csf - data) * room
    return head.with_data(data.astype(np.float32))


def with_artefact(head, regions, site):
    brain = head.with_data(head.data * (regions.data > 0))
    if site == "noisy":
        return faults.noisy(head, brain, 0.03)
    if site == "blurred":
        return head.with_data(ndimage.gaussian_filter(head.data, 1.1 / head.grid.spacing))
    if site == "flat":
        return head.with_data(head.data.clip(min=0) ** 0.7)
    return head.with_data(head.data + 0.04 * np.roll(head.data, head.grid.shape[0] // 2, 0))


def planted_heads(table):
    """Each person's name and raw scan, with their ``loss`` or their ``site``'s artefact."""
    for index, person in enumerate(table.itertuples()):
        scan = Scan(getattr(person, "head", person.participant_id))
        head = load_image(scan.path(IXI, "T1w.nii.gz"))
        regions = load_image(scan.path(IXI / "derivatives/dlmuse", "dseg.nii.gz"))
        if "site" in table:
            head = with_artefact(head, regions, person.site)
        else:
            head = with_disease(head, regions, person.loss, np.random.default_rng(index))
        yield person.participant_id, head
