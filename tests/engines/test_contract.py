"""What every engine must deliver, through the command, for a coarse, moved and awkwardly stored head."""

import gzip

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine

from adflow.anatomy.change.measure import measure_change
from adflow.anatomy.change.scans import ScanFiles
from adflow.anatomy.conform import conform
from adflow.bids import names
from adflow.bids.names import TISSUES
from adflow.bids.products import IMAGES, PRODUCTS
from adflow.engines.registry import ENGINES
from adflow.engines.spm_program import configured_command
from adflow.imaging import template
from adflow.imaging.grid import MNI_GRID, MTL_GRID
from adflow.imaging.image import Image, save_image
from adflow.imaging.resample import resample
from tests.datasets import demo_head, process
from tests.planted import rigid_motion, shrink
from tests.scoring import (
    apply_with_ants,
    correlation,
    field_jacobians,
    region_ml,
    validator_errors,
    volume_ml,
)

MARKER = np.array([-27.0, -22, 34])
"""In the left hemisphere's white matter."""
LESION = np.array([25.0, 4, 34])
"""As dark as cortex, in the right hemisphere's white matter."""
MOTION = rigid_motion((15, -10, 25), (120, -80, 200))
NEEDS_SPM = pytest.mark.skipif(
    not configured_command(), reason="neither MATLABCMD nor SPMMCRCMD names an SPM"
)


@pytest.fixture(
    scope="module", params=[pytest.param(e, marks=NEEDS_SPM if e == "spm" else ()) for e in ENGINES]
)
def engine(request):
    return request.param


@pytest.fixture(scope="module")
def space(engine):
    return ENGINES[engine].space


@pytest.fixture(scope="module")
def result(engine, tmp_path_factory):
    head = demo_head(2.4)
    world = apply_affine(head.affine, np.moveaxis(np.indices(head.grid.shape), 0, -1))
    marked = np.where(np.linalg.norm(world - MARKER, axis=-1) < 6, np.float32(100), head.data)
    marked[np.linalg.norm(world - LESION, axis=-1) < 7] *= 0.68
    marked[marked == 0] = np.nan
    stored = nib.Nifti1Image(marked, MOTION @ head.affine).as_reoriented([[1, -1], [2, 1], [0, -1]])
    stored.set_qform(np.diag([-1, 1, 1, 1]) @ stored.affine, "scanner")
    images = {"sub-01_ses-1_run-2": gzip.compress(stored.to_bytes(), 1)}
    (result,) = process(tmp_path_factory.mktemp(engine), images, "--engine", engine).values()
    return result


OF_THICKNESS = (names.THICKNESS_MAP, names.BORDER_DOTS)
"""The scan is too coarse for these."""


def endings(space):
    return [p.in_space(space) for p in PRODUCTS if p.stage == IMAGES and p.suffix not in OF_THICKNESS]


def test_every_derivative_is_written_and_valid(result, space):
    assert [ending for ending in endings(space) if not result.path(ending).exists()] == []
    assert not any(result.path(ending).exists() for ending in OF_THICKNESS)
    assert validator_errors(result.out) == []


def test_the_scan_is_usable_and_gets_a_prediction(result):
    assert result.qc["verdict"] != "fail", result.qc["reasons"]
    assert "qform and sform disagree" in result.qc["reasons"]
    assert "\tok\t" in result.path(names.PREDICTIONS).read_text()


def test_each_image_is_on_its_grid(result, space):
    native = result.image(names.BRAIN_MASK).grid
    assert native.center == pytest.approx(apply_affine(MOTION, demo_head(2.4).grid.center), abs=1e-2)
    for ending in filter(lambda ending: ending.endswith(".gz"), endings(space)):
        expected = MTL_GRID if ending == names.MTL_SLICES else MNI_GRID if "space-" in ending else native
        assert result.image(ending).grid.matches(expected), ending
        nifti = nib.load(result.path(ending))
        np.testing.assert_allclose(nifti.get_qform(), nifti.get_sform(), atol=1e-3)
    assert MNI_GRID.corners[[0, -1]].tolist() == [[-78, -112, -70], [78, 76, 85]]
    assert MTL_GRID.corners[[0, -1], 1].tolist() == [-38, -9]


def around(image, point):
    index = np.rint(apply_affine(np.linalg.inv(image.affine), point)).astype(int)
    return image.data[tuple(slice(i - 1, i + 2) for i in index)].mean()


def test_a_lesion_is_measured_and_counts_as_white_matter(result, space):
    for suffix in (names.LESIONS, names.tissue_map("WM")):
        assert around(result.image(suffix), apply_affine(MOTION, LESION)) > 0.9, suffix
    assert around(result.image(names.tissue_map("WM", space)), LESION) > 0.9
    lesions = volume_ml(result.image(names.LESIONS))
    assert float(result.qc["wm_hypointensity_ml"]) == pytest.approx(lesions, rel=1e-3)


def test_left_stays_left(result, space):
    mirrored = MARKER * (-1, 1, 1)
    for ending in (names.in_space(space, names.PREPROC_T1W), names.AFFINE_T1W, names.MTL_SLICES):
        image = result.image(ending)
        assert around(image, MARKER) < 0.6 * around(image, mirrored), ending
    regions = result.image(names.REGIONS)
    for label, expected in ((99, (-27, -21, -15)), (48, (27, -21, -15))):
        centre = apply_affine(
            np.linalg.solve(MOTION, regions.affine), np.argwhere(regions.data == label).mean(0)
        )
        assert np.linalg.norm(centre - expected) < 6


def test_tissues_fill_the_mask_in_the_order_of_a_t1w(result):
    maps = np.stack([result.image(names.tissue_map(tissue)).data for tissue in TISSUES])
    np.testing.assert_allclose(maps.sum(0), result.image(names.BRAIN_MASK).data, atol=0.01)
    brain, labels = result.image(names.PREPROC_T1W).data, result.image(names.TISSUE_LABELS).data
    gm, wm, csf = (brain[labels == label].mean() for label in (1, 2, 3))
    assert csf < gm < wm


def test_the_warped_brain_fits_the_template_better_than_the_affine_one(result, space):
    reference = resample(template.load_brain(), MNI_GRID).data
    if space != names.MNI:
        pytest.skip("SPM's template is not shipped")
    warped = correlation(result.image(names.in_space(space, names.PREPROC_T1W)).data, reference)
    assert warped > max(correlation(result.image(names.AFFINE_T1W).data, reference), 0.85)


@pytest.fixture(scope="module")
def covered(result, space, tmp_path_factory):
    """The native voxels that land inside the template's grid."""
    ones = Image(np.ones(MNI_GRID.shape, np.float32), MNI_GRID.affine)
    file = save_image(ones, tmp_path_factory.mktemp("grid") / "ones.nii")
    return (
        apply_with_ants(file, result.path(names.PREPROC_T1W), result.path(names.transform(space, "T1w")))
        > 0.5
    )


def test_ants_reproduces_the_warp_from_our_transforms_both_ways(result, space, covered):
    endings = names.PREPROC_T1W, names.in_space(space, names.PREPROC_T1W)
    native, warped = map(result.path, endings)
    forward = apply_with_ants(native, warped, result.path(names.transform("T1w", space)))
    assert correlation(forward, result.image(endings[1]).data) > 0.99
    back = result.path(names.transform(space, "T1w"))
    assert (
        correlation(apply_with_ants(warped, native, back)[covered], result.image(endings[0]).data[covered])
        > 0.99
    )


def test_modulated_maps_conserve_volume(result, space, covered):
    for tissue in TISSUES:
        in_grid = result.image(names.tissue_map(tissue))
        modulated = result.image(names.tissue_map(tissue, space, modulated=True))
        assert volume_ml(modulated) == pytest.approx(
            volume_ml(in_grid.with_data(in_grid.data * covered)), rel=0.02
        )


def test_the_warp_does_not_fold(result, space):
    assert field_jacobians(result.path(names.transform("T1w", space))).min() > 0


def test_change_is_measured_from_what_was_published(result, space, tmp_path):
    raw, centre = result.scan.path(result.bids, "T1w.nii.gz"), np.array([-27, -22, -14])
    later = shrink(conform(raw)[0], apply_affine(MOTION, centre), 20, 0.9)
    files = [
        result.path(name) for name in (names.TISSUE_LABELS, names.REGIONS, names.transform("T1w", space))
    ]
    change = measure_change([ScanFiles(f, *files) for f in (raw, save_image(later, tmp_path / "later.nii"))])
    assert change.regions[1, [99, 48]] / change.regions[0, [99, 48]] == pytest.approx([0.9, 1], abs=0.02)
    voxel = np.rint(apply_affine(np.linalg.inv(change.local.affine), centre)).astype(int)
    assert np.diff(change.local.data[:, *voxel]) == pytest.approx(np.log(0.9), abs=0.03)


def test_each_slice_runs_from_zero_to_one(result):
    slices = result.image(names.MTL_SLICES).data
    assert slices.min((0, 2)).tolist() == [0] * 30
    assert slices.max((0, 2)) == pytest.approx(np.ones(30), abs=1e-4)


def test_regional_volumes_agree_with_the_labels(result):
    regions = result.image(names.REGIONS)
    for indices, low, high in (((48, 99), 6, 12), ((41, 92), 10, 40)):
        assert low < region_ml(result, *indices) < high
        counted = volume_ml(regions.with_data(np.isin(regions.data, indices)))
        assert region_ml(result, *indices) == pytest.approx(counted, rel=0.15)
