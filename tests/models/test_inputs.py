import numpy as np
import pytest
from nibabel.affines import apply_affine

from adflow.imaging.grid import Grid
from adflow.imaging.image import Image, save_image
from adflow.models.inputs import InputError, input_grid, prepare_input
from adflow.models.recipe import InputSpec

SPEC = InputSpec(files=("space-MNIaffine_T1w.nii.gz",), origin=(-8, -4, -6), size=(16, 8, 12))
UPRIGHT = Grid.upright((30, 30, 30), (-15, -15, -15))


def ramp(points):
    return 100 + points @ [2.0, 1.0, 0.5]


def world(grid):
    return apply_affine(grid.affine, np.moveaxis(np.indices(grid.shape), 0, -1))


def prepared(folder, data, affine=UPRIGHT.affine, **changes):
    file = save_image(Image(data.astype(np.float32), affine), folder / "scan.nii.gz")
    return prepare_input([file], SPEC.model_copy(update=changes)).unpack()[0].numpy()


@pytest.mark.parametrize("spacing", [1, 2, (1, 2, 1)])
@pytest.mark.parametrize("shear", [0, 0.07])
def test_any_source_grid_gives_the_same_anatomy(tmp_path, shear, spacing):
    affine = np.array([[-1.06, 0, shear, 15], [0, 1.04, 0, -15], [0, -shear, 1, -15], [0, 0, 0, 1]])
    found = prepared(tmp_path, ramp(world(Grid(UPRIGHT.shape, affine))), affine, spacing=spacing)
    expected = ramp(world(input_grid(SPEC.model_copy(update={"spacing": spacing}))))
    assert np.abs(found - expected).max() < 0.7


def test_robust_scaling_ignores_units_and_a_few_bright_voxels(tmp_path):
    data = ramp(world(UPRIGHT))
    spiked = data * 1e6
    spiked[15, 15, 15] *= 100
    plain, other = (prepared(tmp_path, item, scaling="robust") for item in (data, spiked))
    assert np.quantile(np.abs(plain - other), 0.99) < 0.01


def test_slices_are_scaled_one_by_one(tmp_path):
    volume = prepared(tmp_path, ramp(world(UPRIGHT)), scaling="slice-minmax")
    assert np.allclose(volume.min((0, 2)), 0)
    assert np.allclose(volume.max((0, 2)), 1)


def test_a_box_beyond_the_image_is_refused(tmp_path):
    with pytest.raises(InputError, match="does not cover"):
        prepared(tmp_path, ramp(world(UPRIGHT)), size=(16, 20, 12))


@pytest.mark.parametrize("value", [0, 5, np.nan, np.inf])
@pytest.mark.parametrize("scaling", ["none", "robust", "slice-minmax"])
def test_an_image_without_content_is_refused(tmp_path, value, scaling):
    with pytest.raises(InputError) as caught:
        prepared(tmp_path, np.full(UPRIGHT.shape, value), scaling=scaling)
    assert caught.value.status == "unusable_input"
