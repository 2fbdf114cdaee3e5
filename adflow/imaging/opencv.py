"""Interpolating and smoothing volumes with OpenCV, which on a CPU is over twice as fast as PyTorch.

OpenCV works only in 2D. So the planes along x are laid one below the other, as one tall picture.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from adflow.errors import AdflowError

_LONGEST_SIDE = 2**15 - 2
"""Of a picture that OpenCV interpolates."""
LINE = 4096
"""OpenCV takes points as a picture too. So their number must be under this, or a multiple of it."""

# All of OpenCV's wheels install as cv2, so another package can replace ours without pip noticing.
if int(cv2.__version__.partition(".")[0]) < 5:
    raise AdflowError(
        f"OpenCV 5 or later is needed, but {cv2.__file__} is version {cv2.__version__}, which interpolates "
        "less exactly. Run: pip install --force-reinstall --no-deps 'opencv-python-headless>=5'"
    )

cv2.setNumThreads(0)  # The caller shares out the cores.


def interpolate(data: np.ndarray, points: np.ndarray, repeat_edges: bool, out: np.ndarray) -> None:
    """Fill ``out`` with the values of ``(channel, x, y, z)`` data at ``(3, n)`` voxel coordinates.

    Trilinear interpolation is a blend of the bilinear ones in the two nearest planes. A large volume is
    taken a slab at a time. Outside it lie zeros, unless ``repeat_edges``.
    """
    _, planes, rows, _ = data.shape
    x, y, z = inside = [along.clip(0, size - 1) for along, size in zip(points, data.shape[1:], strict=True)]
    plane = np.floor(x)
    share, step = x - plane, _LONGEST_SIDE // rows - 1
    lowest, highest = int(np.fmax(plane.min(), 0)), int(np.fmin(plane.max(), planes - 1))
    for first in range(lowest, highest + 1, step):
        column, row = (values.reshape(-1, min(len(z), LINE)) for values in (z, (plane - first) * rows + y))
        for channel, values in zip(data, out, strict=True):
            near, far = (
                _bilinear(channel[start : start + step], column, row)
                for start in (first, min(first + 1, planes - 1))
            )
            far -= near
            far *= share
            np.add(near, far, out=values, where=first == lowest or plane >= first)
    if repeat_edges:
        return
    for asked, found in zip(points, inside, strict=True):
        if (asked != found).any():
            out *= np.maximum(1 - np.abs(asked - found), 0)


def smooth(volume: np.ndarray, sigmas: Sequence[float], out: np.ndarray) -> None:
    """Fill ``out`` with the volume under a Gaussian that ends at four sigmas, renormalised at the edges."""
    kernels = [cv2.getGaussianKernel(2 * int(4 * sigma) + 1, sigma, cv2.CV_32F) for sigma in sigmas]
    (planes, rows, columns), zeros = volume.shape, cv2.BORDER_CONSTANT
    # Empty rows keep each plane from the next.
    spaced = np.empty((planes, rows + len(kernels[1]) // 2, columns), np.float32)
    spaced[:, rows:] = 0
    cv2.filter2D(
        volume.reshape(planes, -1), -1, kernels[0], spaced[:, :rows].reshape(planes, -1), borderType=zeros
    )
    tall = cv2.sepFilter2D(_tall(spaced), -1, kernels[2], kernels[1], borderType=zeros)
    x, y, z = (
        cv2.filter2D(np.ones((size, 1), np.float32), -1, kernel, borderType=zeros)
        for size, kernel in zip(volume.shape, kernels, strict=True)
    )
    np.multiply(tall.reshape(spaced.shape)[:, :rows], 1 / (y * z.T), out=out)
    for edge in np.flatnonzero(x < 1 - 1e-6):
        out[edge] /= x[edge]


def _bilinear(planes: np.ndarray, column: np.ndarray, row: np.ndarray) -> np.ndarray:
    return cv2.remap(_tall(planes), column, row, cv2.INTER_LINEAR).ravel()


def _tall(planes: np.ndarray) -> np.ndarray:
    return planes.reshape(-1, planes.shape[-1])
