"""The ``ants`` engine: N4, Bae's two rigid fits, SyN and Atropos, at ANTsPy's usual settings.

Each function leaves ANTs' files in ``folder``. Every matrix takes template world points to the scan's.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.affines import from_matvec
from scipy.io import loadmat

from adflow.anatomy.pose import Pose
from adflow.captions import Caption
from adflow.errors import ScanError
from adflow.imaging import template
from adflow.imaging.devices import release_memory
from adflow.imaging.grid import Grid
from adflow.imaging.image import Image, load_image, save_image
from adflow.imaging.itk import LPS
from adflow.imaging.linear import nearest_rigid
from adflow.imaging.resample import coarsen, regrid, resample
from adflow.imaging.transforms import Warp

HEAD_GRID = Grid.upright((256, 256, 256), (-128, -146, -128))
"""The grid that Bae's preprocessing starts from, centred on the brain."""

_FINEST_MM = 2.0
"""The last level at which ANTsPy's affine and SyN stages iterate. Shrink factors count from it."""
_METRIC = "mattes[fixed.nii,moving.nii,1,32"
_RIGID = f"-t Rigid[0.25] -m {_METRIC},regular,0.2] -c 2100x1200x1200 -f 3x2x1 -s 3x2x1mm"
_AFFINE = f"-t Affine[0.25] -m {_METRIC},regular,0.2] -c 2100x1200x1200 -f 2x1x1 -s 3x2x1mm"
_SYN = f"-t SyN[0.2,3,0] -m {_METRIC}] -c [40x20,1e-7,8] -f 2x1 -s 2x1mm"
_SEED = 123
_PRIOR_FLOOR = 0.01
"""Atropos never gives a voxel a class whose prior is zero, which would leave wide ventricles as tissue."""

_LAUNCHER = """
import importlib.machinery, importlib.util, signal, sys
signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # ends the program once its caller has been killed
package = importlib.util.find_spec("ants").submodule_search_locations
programs = importlib.util.module_from_spec(importlib.machinery.PathFinder.find_spec("ants.lib", package))
sys.exit(getattr(programs, sys.argv[1])(sys.argv[2:]))
"""
"""Runs one of the programs compiled into antspyx, without the two seconds that ``import ants`` takes."""


@Caption("Rigid registration of the head", "ANTs")
def fit_head(head: Image, pose: Pose, folder: Path) -> Pose:
    """Bae's first rigid fit, head to head. The template keeps the size that ``pose`` gave it."""
    if pose.stripped:
        return pose
    start = nearest_rigid(pose.matrix)
    stretch = np.linalg.solve(start, pose.matrix)
    fixed = _last_level(template.load_head(), head)
    fixed = resample(fixed, fixed.grid, np.linalg.inv(stretch))
    motion = _fit_linear(fixed, resample(head, HEAD_GRID, start), _RIGID, folder)
    return Pose(start @ motion @ stretch, stripped=False)


@Caption("Bias field correction", "N4", "corrected brain")
def correct_bias(brain: Image, folder: Path, threads: int = 1) -> Image:
    """The brain divided by N4's bias field (Tustison et al. 2010), with its median unchanged."""
    mask = brain.data > 0
    # About 4 mm, which is what the default factor makes of a 1 mm scan.
    shrink = max(round(4 / np.cbrt(brain.grid.spacing.prod())), 2)
    save_image(brain, folder / "brain.nii")
    save_image(brain.with_data(mask), folder / "mask.nii")
    options = f"-i brain.nii -x mask.nii -s {shrink} -c [50x50x50x50,1e-7] -b [1x1x1] -r 0 -o n4.nii"
    _run("N4BiasFieldCorrection", options, folder, threads)
    corrected = np.where(mask, load_image(folder / "n4.nii").data, 0)
    if not (np.isfinite(corrected).all() and corrected[mask].min() > 0):
        raise ScanError("N4 found no usable bias field")
    return brain.with_data(corrected * (np.median(brain.data[mask]) / np.median(corrected[mask])))


@Caption("Rigid registration of the brain", "ANTs, mutual information", "rigid transform")
def fit_brain(brain: Image, pose: Pose, folder: Path) -> np.ndarray:
    """Bae's second rigid fit, brain to brain, without scaling."""
    start = nearest_rigid(pose.matrix)
    fixed = _last_level(template.load_brain(), brain)
    return start @ _fit_linear(fixed, reposition(brain, start), _RIGID, folder)


@Caption("Nonlinear registration", "ANTs, affine and SyN", "warp to MNI space")
def fit_warp(brain: Image, rigid: np.ndarray, folder: Path, threads: int = 1) -> Warp:
    """An affine fit from ``rigid``, then symmetric normalisation (SyN; Avants et al. 2008)."""
    fixed = _last_level(template.load_brain(), brain)
    affine = _fit_linear(fixed, reposition(brain, rigid), _AFFINE, folder)
    _register(f"-r linear0GenericAffine.mat {_SYN} -o syn", folder, threads)
    forward, inverse = (_read_field(folder / f"syn1{name}.nii.gz") for name in ("Warp", "InverseWarp"))
    return Warp(rigid @ affine, forward, inverse)


@Caption("Tissue segmentation", "Atropos", "GM, WM and CSF probabilities")
def segment(brain: Image, warp: Warp, folder: Path, threads: int = 1) -> Image:
    """GM, WM and CSF posteriors by Atropos (Avants et al. 2011), with the template's maps as priors.

    As in ANTs' own ``antsAtroposN4.sh``, the brightest 0.5% is clipped, so that vessels take no class.
    """
    mask = brain.data > 0
    priors = warp.to_native(template.load_priors(), brain.grid, where=mask).data + np.float32(_PRIOR_FLOOR)
    for number, prior in enumerate(priors / priors.sum(0), 1):
        save_image(brain.with_data(prior), folder / f"prior{number}.nii")
    clipped = np.minimum(brain.data, np.quantile(brain.data[mask], 0.995))
    save_image(brain.with_data(clipped), folder / "brain.nii")
    save_image(brain.with_data(mask), folder / "mask.nii")
    model = "-i PriorProbabilityImages[3,prior%d.nii,0.25] -m [0.1,1x1x1] -c [5,0] --use-random-seed 0"
    _run("Atropos", f"-a brain.nii -x mask.nii {model} -o [labels.nii,posterior%d.nii]", folder, threads)
    tissues = np.stack([load_image(folder / f"posterior{number}.nii").data for number in (1, 2, 3)])
    total = tissues.sum(0)
    if not (total[mask] > 0).all():
        raise ScanError("Atropos could not tell three tissues apart")
    return brain.with_data(np.divide(tissues, total, out=np.zeros_like(tissues), where=mask))


def reposition(image: Image, rigid: np.ndarray) -> Image:
    """The same voxels, with an affine that turns the head upright and gives it the template's origin."""
    return Image(image.data, np.linalg.solve(rigid, image.affine))


def _last_level(fixed: Image, scan: Image) -> Image:
    """A template image at the finest level of a fit, which need not be finer than the scan."""
    return coarsen(fixed, max(_FINEST_MM, scan.grid.spacing.min()))


def _fit_linear(fixed: Image, moving: Image, stage: str, folder: Path) -> np.ndarray:
    """Runs on one thread: with more, mutual information sums its gradient in an order that varies."""
    save_image(fixed, folder / "fixed.nii")
    save_image(moving, folder / "moving.nii")
    _register(f"{stage} -o linear", folder, threads=1)
    return _read_matrix(folder / "linear0GenericAffine.mat")


def _register(options: str, folder: Path, threads: int) -> None:
    _run("antsRegistration", f"{options} -u 0 -z 1 --float 1 --random-seed {_SEED}", folder, threads)


def _read_matrix(path: Path) -> np.ndarray:
    content = loadmat(path)
    parameters = content["AffineTransform_float_3_3"].ravel().astype(float)
    linear, center = parameters[:9].reshape(3, 3), content["fixed"].ravel()
    return LPS @ from_matvec(linear, parameters[9:] + center - linear @ center) @ LPS


def _read_field(path: Path) -> Image:
    nifti = nib.Nifti1Image.from_filename(path)
    vectors = np.moveaxis(nifti.get_fdata()[:, :, :, 0] @ LPS[:3, :3], 3, 0)
    return regrid(Image(np.ascontiguousarray(vectors, np.float32), nifti.affine), template.FIELD_GRID)


def _run(program: str, options: str, folder: Path, threads: int) -> None:
    """Run an ANTs program in a process of its own, inside ``folder``.

    ITK fixes its thread count once a process, and ANTs' parser splits paths at commas and brackets.
    So the count goes in the child's environment, and ``options`` name files without their folder.
    """
    release_memory()
    result = subprocess.run(
        [sys.executable, "-P", "-c", _LAUNCHER, program, "-d", "3", *options.split(), "-v", "1"],
        cwd=folder,
        env=os.environ | {"ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": str(threads)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    (folder / f"{program}.log").write_text(result.stdout, encoding="utf-8")
    # When ITK's optimiser fails, antsRegistration prints the error, writes what it had and exits with 0.
    if failure := re.search(r"ITK ERROR: (?:\S+: )?(.*)", result.stdout):
        raise ScanError(f"ANTs' {program} stopped: {failure[1]}")
    if result.returncode:
        last_line = result.stdout.strip().rpartition("\n")[2].strip()
        raise ScanError(f"ANTs' {program} stopped with status {result.returncode}: {last_line}")
