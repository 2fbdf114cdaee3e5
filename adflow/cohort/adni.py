"""The conventions of ADNI's own sheets, and of the datasets that Clinica makes from ADNI and AIBL."""

import re
from collections.abc import Collection
from typing import Any

BOOKKEEPING = frozenset(
    {"id", "update_stamp", "userdate", "userdate2", "phase", "viscode", "dxchange", "dxcurren"}
    | {"image_data_id", "image_id", "modality", "description", "type", "format", "imaging_protocol"}
    | {"archive_date", "downloaded"}
)
"""Columns that say how a row was typed in, or which image it lists. Rows that differ only in these agree."""
FALLBACKS = {"session_id": ("viscode",), "diagnosis": ("dxchange", "dxcurren")}
"""Where to look if a cell is empty: each phase of ADNI filled in a column of its own."""

_PTID = re.compile(r"(?:sub-)?(?:ADNI)?_?(\d{3})_?S_?(\d{4,5})", re.IGNORECASE)
_DIAGNOSES = {"Levels": {"1": "CN", "2": "MCI", "3": "AD"}}
_CHANGES = {"Levels": dict.fromkeys("179", "CN") | dict.fromkeys("248", "MCI") | dict.fromkeys("356", "AD")}


def is_sheet(header: Collection[str]) -> bool:
    columns = set(header)
    has_own_column = not columns.isdisjoint({"viscode", "viscode2", "dxchange", "dxcurren"})
    return has_own_column or len(columns & {"ptid", "examdate", "ptgender"}) > 1 or is_image_search(header)


def is_image_search(header: Collection[str]) -> bool:
    """The archive's list of images has a row for each image, and the age on that day."""
    return "image_data_id" in header or {"image_id", "subject_id", "visit"}.issubset(header)


def participant_id(label: str) -> str | None:
    """``002_S_0901`` is ``sub-ADNI002S0901``. None for other identifiers."""
    found = _PTID.fullmatch(label)
    return found and f"sub-ADNI{found[1]}S{found[2]}"


def roster_id(person: str) -> str:
    """The person's name in a sheet that has only the ``RID``, which is the last part of the ``PTID``."""
    found = _PTID.fullmatch(person) or re.fullmatch(r"sub-(AIBL)(\d+)", person)
    return f"sub-{int(found[2])}" if found else person


def names_a_time(session: str) -> bool:
    """False for codes such as ``v03``, ``init`` and ``y1``, which count from the start of a later phase."""
    return bool(re.fullmatch(r"ses-(bl|sc|scmri|m\d{2,3})", session, re.IGNORECASE))


def is_of_later_phase(person: str, session: str) -> bool:
    """Whether a session's name would mislead: ``init`` and ``y1`` may come years after the baseline."""
    return bool(participant_id(person) and re.fullmatch(r"ses-(init|y\d+)", session, re.IGNORECASE))


def missing_values(person: str, in_sheet: bool) -> set[str]:
    """Clinica leaves some −4 in the tables that it converts."""
    if in_sheet:
        return {"-1", "-1.0", "-4", "-4.0"}
    return {"-4", "-4.0"} if person.startswith(("sub-ADNI", "sub-AIBL")) else set()


def levels(header: Collection[str]) -> dict[str, dict[str, Any]]:
    """ADNI's codes. A ``diagnosis`` column uses them only beside other columns of ``DXSUM``."""
    known = {
        "ptgender": {"Levels": {"1": "male", "2": "female"}},
        "dxcurren": _DIAGNOSES,
        "dxchange": _CHANGES,
    }
    is_dxsum = not {"phase", "dxchange", "dxcurren"}.isdisjoint(header)
    return known | ({"diagnosis": _DIAGNOSES} if is_dxsum else {})
