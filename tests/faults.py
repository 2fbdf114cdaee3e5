"""Real heads made to look like the awkward scans that users bring. Each must be conformed and upright."""

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import fft, ndimage

from adflow.imaging.image import Image, bounding_box
from adflow.imaging.resample import resample
from adflow.imaging.template import region_indices
from tests.planted import atrophy_in_skull, rigid_motion, shrink


def offsets(brain):
    """Each voxel's x, y and z in mm from the centre of a brain, which is zero outside its mask."""
    center = np.argwhere(brain.data > 0).mean(0)
    axes = zip(np.indices(brain.grid.shape, sparse=True), center, brain.grid.spacing, strict=True)
    return [((index - middle) * size).astype(np.float32) for index, middle, size in axes]


def depth_mm(mask):
    """The distance of each voxel from the nearest one outside the mask."""
    return ndimage.distance_transform_edt(mask.data, mask.grid.spacing)


def beyond_mm(brain):
    return depth_mm(brain.with_data(brain.data == 0))


def relabelled(head, degrees, shift_mm=(0, 0, 0), shear=0):
    """The same voxels under a turned header. For quarter turns that is also what resampling gives."""
    sheared = from_matvec(np.eye(3) + shear * np.eye(3, k=1))
    return Image(head.data, rigid_motion(degrees, shift_mm) @ sheared @ head.affine)


def mirrored(head):
    return head.with_data(np.ascontiguousarray(head.data[::-1]))


def padded(head, margins_mm):
    widths = (np.broadcast_to(margins_mm, (3, 2)) / head.grid.spacing[:, None]).astype(int)
    return Image(np.pad(head.data, widths), head.affine @ from_matvec(np.eye(3), -widths[:, 0]))


def turned(head, degrees):
    """The head turned inside its field of view, by splines, which blur little."""
    head = padded(head.crop(bounding_box(head.with_data(head.data > 100))), 16)
    middle = head.grid.center
    motion = rigid_motion(degrees, middle) @ rigid_motion((0, 0, 0), -middle)
    to_voxels = np.linalg.solve(motion @ head.affine, head.affine)
    return head.with_data(ndimage.affine_transform(head.data, to_voxels, order=3).clip(min=0))


def spiked(head, brain):
    """Twenty voxels of the brain are a hundred times too bright, and the air is NaN, infinite or negative."""
    random = np.random.default_rng(0)
    data = np.where(
        head.data > 0, head.data, random.choice(np.float32([np.nan, np.inf, -40]), head.grid.shape)
    )
    data[tuple(random.choice(np.argwhere(brain.data > 0), 20).T)] *= 100
    return head.with_data(data)


def biased(head, brain):
    """Surface coils: over twice as bright at the back of the brain as at its centre or front."""
    x, y, z = offsets(brain)
    coil = np.exp(-((x - 30) ** 2 + (y + 110) ** 2 + (z - 20) ** 2) / (2 * 70**2))
    return head.with_data(head.data * (0.5 + 1.5 * coil) * np.exp(z / 300))


def under_array_coil(head, brain):
    """Ten times as bright at the scalp as at the centre of the brain."""
    x, y, z = offsets(brain)
    outwards = (x / 70) ** 2 + (y / 85) ** 2 + (z.clip(min=0) / 70) ** 2
    return head.with_data(head.data * np.exp(1.4 * outwards.clip(max=1.65)))


def defaced(head, brain, margin_mm=6):
    """Zero before and below a slanted plane. A negative margin cuts into the frontal and temporal lobes."""
    _, y, z = offsets(brain)
    forwards = np.broadcast_to(0.8 * y - 0.6 * z, head.grid.shape)
    return head.with_data(head.data * (forwards < forwards[brain.data > 0].max() + margin_mm))


def with_shoulders(head, brain):
    """A field of view of about 40 cm, with a neck and shoulders of mottled muscle under bright fat."""
    margins = [(90, 90), (20, 20), (170, 0)]
    head, (x, y, z) = padded(head, margins), offsets(padded(brain, margins))
    neck = (np.hypot(x / 58, (y + 15) / 60) < 1) & (z < -85)
    body = neck | (np.hypot(np.hypot(x / 210, (y + 25) / 100), np.maximum(z + 260, 0) / 80) < 1)
    mottle = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=body.shape), 5 / head.grid.spacing)
    fat = body & ~ndimage.binary_erosion(body, iterations=int(8 / head.grid.spacing[0]), border_value=1)
    flesh = np.where(fat, 900, 380 + 130 * mottle / mottle.std()).clip(min=0) * body
    return head.with_data(np.where(body & (head.data < 60), flesh, head.data).astype(np.float32))


def atrophied(head, brain):
    """The lateral ventricles and their surroundings swell to 2.5 times, and the brain shrinks by a fifth."""
    center = apply_affine(brain.affine, np.argwhere(brain.data > 0).mean(0)) + np.array([0, 5, 10])
    return atrophy_in_skull(shrink(head, center, np.diag([28.0, 38, 21]), 2.5), brain, 0.8)


def mp2rage(head, brain):
    """A uniform image (Marques et al. 2010): the ratio of two noisy inversions, from 0 to 4095.

    Air and bone have no signal in either, so they become noise about mid-grey that spans the whole range.
    """
    white = white_level(brain)
    ratio = np.interp(head.data / white, [0.15, 1, 1.6], [-0.45, 0.25, 0.48])
    protons = np.where(beyond_mm(brain) < 1, 1, np.interp(head.data / white, [0.2, 0.4], [0, 1]))
    noise = np.random.default_rng(0).normal(0, 0.015, (4, *head.grid.shape))
    angle = np.arcsin(2 * ratio) / 2
    first = protons * np.sin(angle) + noise[0] + 1j * noise[1]
    second = protons * np.cos(angle) + noise[2] + 1j * noise[3]
    uniform = (first.conj() * second).real / (abs(first) ** 2 + abs(second) ** 2)
    return head.with_data((4095 * (uniform + 0.5)).astype(np.float32))


def recontrasted(head, brain, csf, gm, wm):
    """Other intensities for the three tissues. Outside the brain, fat stays bright and bone dark."""
    levels = np.quantile(brain.data[brain.data > 0], [0.04, 0.42, 0.85])
    return head.with_data(np.where(brain.data > 0, np.interp(brain.data, levels, [csf, gm, wm]), head.data))


def stripped(head, brain, margin_mm=0):
    return head.with_data(head.data * (beyond_mm(brain) <= margin_mm))


def blanked(head, brain, axis, low=-np.inf, high=np.inf):
    """Zero outside a range, in mm from the brain's centre: a short field of view that was later padded."""
    position = offsets(brain)[axis]
    return head.with_data(head.data * ((position > low) & (position < high)))


def with_slices(head, brain, axis, dropped=0, repeated=0, blank=0, from_mm=15):
    """A converter's faults, this far beyond the brain's centre. Repeated slices come again as a block."""
    first = int(np.searchsorted(offsets(brain)[axis].ravel(), from_mm))
    order = np.r_[: first + repeated, first + dropped : head.grid.shape[axis]]
    data = head.data.take(order, axis)
    np.moveaxis(data, axis, 0)[first : first + blank] = 0
    return head.with_data(data)


def cropped(image):
    return image.crop(bounding_box(image.with_data(image.data > 0)))


def standardised(head, brain):
    """Z-scores over the brain, which make half of it negative."""
    inside = brain.data[brain.data > 0]
    return head.with_data((head.data - inside.mean()) / inside.std())


def noise(head, brain):
    return head.with_data(np.random.default_rng(0).rayleigh(100, head.grid.shape).astype(np.float32))


def white_level(brain):
    return np.quantile(brain.data[brain.data > 0], 0.85)


def noisy(head, brain, share):
    """Rician noise, whose standard deviation is this share of white matter's intensity."""
    noise = np.random.default_rng(0).standard_normal((2, *head.grid.shape), np.float32)
    real, imaginary = noise * np.float32(share * white_level(brain))
    return head.with_data(np.hypot(head.data + real, imaginary))


def saturated(head, brain, share):
    """This share of the brain, its brightest, is cut off at one value."""
    return head.with_data(np.minimum(head.data, np.quantile(brain.data[brain.data > 0], 1 - share)))


def shaken(head, brain, size, axis=1, seed=0):
    """Eight moves of up to ``size`` mm and degrees while k-space is filled along ``axis``.

    The head is in its own place while the centre of k-space is read.
    """
    random, lines, middle = np.random.default_rng(seed), head.grid.shape[axis], head.grid.center
    sharp = head.data  # sharpened by as much as linear interpolation will blur it
    for along in range(3):
        sharp = ndimage.convolve1d(sharp, np.array([-1, 12, -1]) / 10, along)
    steps = 0.03 * 12 ** random.random((2, 4)) * [[-1], [1]]  # in cycles a voxel
    period = np.searchsorted(np.sort(steps.ravel()), fft.fftfreq(lines))
    spectrum = fft.fft(head.data, axis=axis)
    for index in (0, 1, 2, 3, 5, 6, 7, 8):
        degrees, shift = random.uniform(-size, size, (2, 3))
        motion = rigid_motion(degrees, middle + shift) @ rigid_motion((0, 0, 0), -middle)
        moved = fft.fft(resample(head.with_data(sharp), head.grid, motion).data, axis=axis)
        spectrum.swapaxes(0, axis)[period == index] = moved.swapaxes(0, axis)[period == index]
    return head.with_data(np.abs(fft.ifft(spectrum, axis=axis)))


def shaken_and_noisy(head, brain, size, axis=1, seed=0):
    """Noise in the air, as a scanner leaves it, hides the faintest ghosts."""
    return noisy(shaken(head, brain, size, axis, seed), brain, 0.01)


def shaken_and_stripped(head, brain, size, axis=1, seed=0):
    """No air is left to show the ghosts."""
    return stripped(shaken(head, brain, size, axis, seed), brain)


def after_contrast(head, brain):
    """A fifth of the fluid near the brain's surface becomes vessels, brighter than white matter."""
    white, random = white_level(brain), np.random.default_rng(0)
    chance = ndimage.gaussian_filter(random.random(head.grid.shape), 0.7)
    fluid = (brain.data > 0) & (head.data < 0.5 * white) & (depth_mm(brain) < 20)
    vessels = fluid & (chance > np.quantile(chance, 0.8))
    return head.with_data(
        np.where(vessels, white * (1 + random.random(vessels.shape, np.float32)), head.data)
    )


def stripped_but_an_eye(head, brain):
    keep = (brain.data > 0) | _ball(brain, (30, 72, -42), 22)
    return head.with_data(head.data.clip(min=20) * keep)


def _ball(brain, center_mm, radii_mm):
    parts = zip(offsets(brain), center_mm, np.broadcast_to(radii_mm, 3), strict=True)
    return sum(((position - middle) / radius) ** 2 for position, middle, radius in parts) < 1


def _filled(head, brain, where, level):
    """A place gets ``level`` times the intensity of white matter, or that of CSF for None."""
    white = white_level(brain)
    value = np.quantile(brain.data[brain.data > 0], 0.03) if level is None else level * white
    texture = np.abs(value + np.random.default_rng(0).normal(0, 0.03 * white, head.grid.shape))
    return head.with_data(np.where(where & (brain.data > 0), texture, head.data).astype(np.float32))


def with_cavity(head, brain, center_mm=(-42, 10, 12), radii_mm=(24, 32, 24)):
    """An old infarct, by default of the left middle cerebral artery."""
    return _filled(head, brain, _ball(brain, center_mm, radii_mm), None)


def with_mass(head, brain, level, center_mm=(28, 25, 25), radius_mm=18):
    """A round tumour, by default in the right frontal lobe. It pushes the brain aside."""
    center = apply_affine(brain.affine, np.argwhere(brain.data > 0).mean(0)) + center_mm
    pushed = np.where(brain.data > 0, shrink(head, center, radius_mm, 2).data, head.data)
    return _filled(head.with_data(pushed), brain, _ball(brain, center_mm, radius_mm), level)


def with_subdural(head, brain, level=None, thickness_mm=12):
    """A crescent under the left side of the skull, which presses the hemisphere towards the midline."""
    x, y, z = offsets(brain)
    push = thickness_mm * np.exp(-((y / 60) ** 4) - ((z - 20) / 45) ** 4) * np.clip(0.3 - x / 70, 0, 1)
    source = np.indices(head.grid.shape, np.float32)
    source[0] -= push / head.grid.spacing[0]
    moved = ndimage.map_coordinates(head.data, source, order=3)
    gap = ndimage.map_coordinates(brain.data, source, order=0) == 0
    return _filled(head.with_data(np.where(brain.data > 0, moved, head.data)), brain, gap, level)


def lesion_places(white, radius_mm=4, count=6):
    """Balls 18 mm or more apart, at random within a map of white matter. By default they hold 1.6 ml."""
    free = depth_mm(white.with_data(white.data > 0.5)) > radius_mm + 1
    free &= offsets(white)[2] > -10  # above the brainstem and cerebellum
    random, places = np.random.default_rng(0), np.zeros_like(free)
    for _ in range(count):
        center = (random.choice(np.argwhere(free)) - np.argwhere(white.data > 0).mean(0)) * white.grid.spacing
        places |= _ball(white, center, radius_mm)
        free &= ~_ball(white, center, 18)
    return places


def with_lesions(head, places, level=0.7):
    """White matter with ``level`` times its intensity."""
    return head.with_data(np.where(places, level * head.data, head.data))


def with_hydrocephalus(head, brain):
    """Lateral ventricles of about 300 ml."""
    left, right = (_ball(brain, (side * 21, 3, 16), (22, 60, 27)) for side in (-1, 1))
    return _filled(head, brain, left | right, None)


def without_cerebellum(head, brain, regions):
    """Stripped too tightly."""
    part = regions.with_data(np.isin(regions.data, region_indices("Cerebellum", "Vermal")))
    return head.with_data(head.data * (brain.data > 0) * (beyond_mm(part) > 4))


def anisotropy(head, brain):
    """Like a diffusion FA map: white matter is bright, and the rest is dark."""
    white = np.interp(head.data / white_level(brain), [0.3, 0.8, 1.3], [0.08, 0.17, 0.9])
    return head.with_data((1000 * white * (brain.data > 0)).astype(np.float32))
