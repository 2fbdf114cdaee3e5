"""A dataset with marker text wherever a name could hide, and a search of an output folder for it."""

import base64
import gzip
import io
import re
import sys

import h5py
import nibabel as nib
import numpy as np
import PIL.Image
from nibabel.affines import apply_affine
from scipy import ndimage

from adflow.bids.names import Scan
from adflow.files import write_json, write_text
from adflow.imaging import template
from adflow.imaging.image import load_image
from tests.datasets import REPOSITORY, make_dataset

MARKER = "zqxmark"
"""The start of every planted text, user, host and folder name."""
_HEADER_TEXT = ("descrip", "aux_file", "intent_name", "db_name", "data_type")
_ABSOLUTE_PATH = re.compile(rb"""(?:^|[\s"'(=\[])/[\w.-]+/""")
_DATA_URI = re.compile(rb"data:[\w/+]+;base64,([\w+/=]+)")


def marked_bytes(data, affine):
    nifti = nib.Nifti1Image(data, affine)
    for field in _HEADER_TEXT:
        nifti.header[field] = MARKER
    nifti.header.extensions.append(nib.nifti1.Nifti1Extension("comment", MARKER.encode()))
    return gzip.compress(nifti.to_bytes(), 1)


def marked_dataset(root, head):
    """``sub-01`` is sound. Returns, for each of the other people, words of the cause of their refusal."""
    good, small = marked_bytes(head.data, head.affine), np.ones((20, 20, 20), np.int16)
    huge = nib.Nifti1Header()
    huge.set_data_shape((2000, 2000, 2000))
    refused = {
        "empty": (b"", "empty"),
        "cut": (good[: len(good) // 2], "truncated"),
        "text": (MARKER.encode() * 99, "not NIfTI"),
        "lfs": (f"version https://git-lfs.github.com/spec/v1\n{MARKER}".encode(), "git lfs pull"),
        "link": (b"", "datalad get"),
        "series": (marked_bytes(np.stack([small, small], 3), head.affine), "2 volumes"),
        "flat": (marked_bytes(small[0], head.affine), "2D"),
        "lost": (marked_bytes(small, None), "no orientation"),
        "huge": (gzip.compress(huge.binaryblock + bytes(4)), "limit is 1024"),
        "sidecar": (good, "not a readable JSON"),
    }
    make_dataset(root, {"sub-01": good} | {f"sub-{name}": content for name, (content, _) in refused.items()})
    link = Scan("sub-link").path(root, "T1w.nii.gz")
    link.unlink()
    link.symlink_to(root / MARKER)
    write_text(Scan("sub-sidecar").path(root, "T1w.json"), MARKER)
    fields = dict.fromkeys(("PatientName", "InstitutionName", "StationName", "DeviceSerialNumber"), MARKER)
    write_json(root / "T1w.json", fields)
    write_json(Scan("sub-01").path(root, "T1w.json"), fields | {"Manufacturer": "Siemens"})
    write_text(root / "participants.tsv", f"participant_id\tage\tdiagnosis\nsub-01\t92\t{MARKER}\n")
    return {f"sub-{name}": cause for name, (_, cause) in refused.items()}


def leaks(out_dir):
    """The files under ``out_dir`` that hold the marker, an absolute path or text in an image's header."""
    private = [text.encode() for text in (MARKER, sys.prefix + "/lib", f"{REPOSITORY}/", str(out_dir))]
    return [
        file.name
        for file in sorted(out_dir.rglob("*"))
        if MARKER in file.name
        or file.is_symlink()
        or any(
            any(word in content for word in private) or (is_text and _ABSOLUTE_PATH.search(content))
            for content, is_text in (_layers(file) if file.is_file() else ())
        )
    ]


def _layers(file):
    """The file's bytes and all that is packed inside them, each with whether it is text."""
    content = file.read_bytes()
    yield content, file.suffix not in (".gz", ".h5")
    if file.suffix == ".gz":
        yield (plain := gzip.decompress(content)), False
        header = nib.Nifti1Image.from_bytes(plain).header
        if header.extensions or any(header[field].item() for field in _HEADER_TEXT):
            yield MARKER.encode(), True
    elif file.suffix == ".h5":
        with h5py.File(file) as store:
            items = [store]
            store.visititems(lambda _, item: items.append(item))
            for item in items:
                yield repr(dict(item.attrs)).encode(), True
                if isinstance(item, h5py.Dataset):
                    text = item.dtype.kind in "OS"
                    yield (repr(item[()]).encode() if text else item[()].tobytes()), text
    for encoded in _DATA_URI.findall(content):
        yield (picture := base64.b64decode(encoded)), False
        if b"<svg" not in picture:
            with PIL.Image.open(io.BytesIO(picture)) as image:
                image.load()
                yield repr(image.info).encode(), True


def beyond_the_brain(image):
    """Of an image that lies in MNI space, as the demo does: its voxels in the face, and its farthest in mm.

    Both go by the template, not by the run's own mask. The face lies below and before the orbits' roof.
    """
    points = apply_affine(image.affine, np.argwhere(image.data))
    distance = template.distance_from_brain()
    voxels = apply_affine(np.linalg.inv(distance.affine), points).T
    farthest = ndimage.map_coordinates(distance.data, voxels, order=1, mode="nearest").max(initial=0)
    return int(((points[:, 1] > 40) & (points[:, 2] < -35)).sum()), float(farthest)


def outside_the_mask(result):
    """The number of non-zero voxels outside the brain mask, in each image on the scan's own grid."""
    outside = result.image("desc-brain_mask.nii.gz").data == 0
    files = (result.out / result.scan.folder).glob("*.nii.gz")
    return {f.name: np.count_nonzero(load_image(f).data[outside]) for f in files if "_space-" not in f.name}


def solved_labels(volumes, effects):
    """Who has the tested label, from ``group_volumes.tsv`` and an analysis's effect in each region.

    Each effect is one weighted sum of the people's volumes, so the weights can be solved for.
    """
    return np.linalg.lstsq(volumes[effects.index + "_ml"].to_numpy().T, effects, rcond=None)[0] > 0


def recovered(out_dir):
    """What the group's first plot gives away: ``{scan: (age, look)}``.

    The look is the dot's other attributes, and None if all dots have the same one.
    """
    plot = (out_dir / "group.html").read_text().split("Grey matter, % of intracranial</text>")[1]
    plot = plot.split("</svg>")[0]
    ages = np.array(re.findall(r'x="([\d.]+)" y="220"[^>]*>([\d.]+)', plot), float).T
    dots = re.findall(r'<circle cx="([\d.]+)" cy="[\d.]+"([^>]*)><title>([^<]+)', plot)
    looks_differ = len({look for _, look, _ in dots}) > 1
    return {
        scan: (float(np.interp(float(x), *ages)), look if looks_differ else None) for x, look, scan in dots
    }
