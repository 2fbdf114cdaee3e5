"""Differences of protocol between visits, and scans that were filed twice."""

import pytest

from adflow.bids.names import Scan
from adflow.bids.results import Result
from adflow.bids.tsv import write_tsv
from adflow.files import write_json
from adflow.study.flags import Flag, copy_notices, excluding, read_flags
from tests.cohort.invented import write

XA = ["ORIGINAL", "PRIMARY", "M", "NONE"]


def flags(root, sidecars=({}, {}), names=("ses-1", "ses-2"), labels=None):
    scans = [Scan(f"sub-1_{name}") for name in names]
    for scan, sidecar in zip(scans, sidecars, strict=True):
        write_json(scan.path(root, "T1w.json"), sidecar)
        scan.path(root, "T1w.nii").touch()
    return read_flags(root, labels, [Result(scan, "pass") for scan in scans])


@pytest.mark.parametrize(
    ("key", "values", "expected"),
    [
        ("Manufacturer", ("GE", "GE MEDICAL SYSTEMS"), []),
        ("Manufacturer", ("GE", "Siemens"), [Flag.SCANNER]),
        ("ManufacturersModelName", ("Prisma", None), []),
        ("ManufacturersModelName", ("Prisma_fit", "Prisma Fit"), []),
        ("ManufacturersModelName", ("TrioTim", "Trio Tim"), []),
        ("DeviceSerialNumber", (1234, "1235"), [Flag.SCANNER]),
        ("MagneticFieldStrength", (2.89, 3), []),
        ("MagneticFieldStrength", ("high", 3), []),
        ("MagneticFieldStrength", (1.5, 3), [Flag.FIELD_STRENGTH]),
        ("ScanningSequence", ("GR_IR", ["GR", "IR"]), []),
        ("ScanningSequence", ("GR_IR", "GR"), [Flag.SEQUENCE]),
        ("InversionTime", (0.9, 1.1), [Flag.SEQUENCE]),
        ("RepetitionTime", (2.3, 2.4), []),
        ("NonlinearGradientCorrection", (True, False), [Flag.DISTORTION_CORRECTION]),
        ("NonlinearGradientCorrection", (False, None), []),
        ("ImageType", (["M", "ND"], ["M", "DIS3D"]), [Flag.DISTORTION_CORRECTION]),
        ("ImageType", (["M", "DIS2D"], ["M", "DIS3D"]), [Flag.DISTORTION_CORRECTION]),
        ("ImageType", (["M", "DIS2D"], ["M", "DIS2D", "MAGNITUDE"]), []),
        ("ImageType", (["M", "DIS2D", "NORM"], XA), []),
        ("ImageTypeText", (["M", "DIS2D"], ["M"]), [Flag.DISTORTION_CORRECTION]),
        ("ImageTypeText", (["M", "DIS2D"], ["M", "NORM", "DIS2D"]), [Flag.RECONSTRUCTION]),
        ("ReceiveCoilName", ("HeadNeck_64", "Head_32"), [Flag.COIL]),
        ("SoftwareVersions", ("syngo MR E11", "syngo MR XA30"), [Flag.SOFTWARE]),
    ],
)
def test_only_a_real_change_in_the_sidecars_is_flagged(tmp_path, key, values, expected):
    assert flags(tmp_path, [{key: value} for value in values]) == expected


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (("ses-1_rec-raw", "ses-2_rec-norm"), [Flag.RECONSTRUCTION]),
        (("ses-1", "ses-2_ce-gad"), [Flag.SEQUENCE]),
        (("ses-1_run-1", "ses-2_run-2"), []),
        (("ses-1_acq-a", "ses-1_acq-b", "ses-2_acq-a", "ses-2_acq-b"), []),
        (("ses-1_acq-a", "ses-1_acq-b", "ses-2_acq-a"), [Flag.SEQUENCE]),
    ],
)
def test_names_are_compared_between_sessions(tmp_path, names, expected):
    assert flags(tmp_path, [{}] * len(names), names) == expected


@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [
        ("FLDSTRENG", ("1.5 Tesla MRI", "3 Tesla MRI"), [Flag.FIELD_STRENGTH]),
        ("field_strength", ("3T", "3,0"), []),
        ("scanner", ("1", "2"), [Flag.SCANNER]),
        ("manufacturer", ("GE", "n/a"), []),
    ],
)
def test_a_table_can_tell_of_another_scanner(tmp_path, column, values, expected):
    rows = [{"subject": 1, "session": number, column: value} for number, value in enumerate(values, 1)]
    assert flags(tmp_path, labels=write_tsv(tmp_path / "labels.tsv", rows)) == expected


def test_clinicas_field_strength_is_compared_with_a_sidecars(tmp_path):
    table = "filename | scan_id | mri_field\nanat/sub-1_ses-1_T1w.nii.gz | 7 | 1.5\n"
    write(tmp_path, "sub-1/ses-1/sub-1_ses-1_scans.tsv", table)
    assert flags(tmp_path, [{}, {"MagneticFieldStrength": 3}]) == [Flag.FIELD_STRENGTH]


def test_which_flags_keep_a_rate_out_of_tests():
    assert excluding("; ".join(Flag)) == ["scanner changed", *list(Flag)[1:4]]
    assert not excluding("coil changed; software changed; voxel size changed") and not excluding(None)


def test_an_image_under_two_visits_or_two_people_is_named(tmp_path):
    volumes = {
        "sub-1_ses-1": 3.1,
        "sub-1_ses-2": 3.1,
        "sub-2_ses-1": 3.2,
        "sub-2_ses-2": 3.20001,
        "sub-3": 3.2,
    }
    results = [Result(Scan(name), "pass", regions={"Left Hippocampus": ml}) for name, ml in volumes.items()]
    assert [read_flags(tmp_path, None, own) for own in (results[:2], results[2:4])] == [[Flag.COPY], []]
    assert "2 (sub-1_ses-1 = sub-1_ses-2, sub-2_ses-1 = sub-3)" in copy_notices(results)[0]
