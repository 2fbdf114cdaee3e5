"""Keeping paths, names of users and hosts, and results that give away labels out of the output folder."""

import getpass
import os
import re
from contextlib import suppress
from functools import cache

from adflow.bids.description import output_origin
from adflow.bids.inputs import raw_source
from adflow.bids.names import QC, Scan, counted, scans_with
from adflow.bids.private import make_private_folder, why_unusable
from adflow.bids.products import CLASSIFICATION, NORMS
from adflow.bids.publish import retract
from adflow.bids.stored.migrate import Exposed, move_logs, remove_logged_predictions
from adflow.bids.stored.options import private_digests
from adflow.cohort import adni
from adflow.workflows.settings import Settings

_FILE = r"[^/\s]+\.(?:nii|gz|h5|json|tsv|html|txt|npy|safetensors)\b(?!\S*/)"
_FOLDERS = re.compile(rf"(?<![\w)\]*])/(?=\S)(?:.*/(?={_FILE})|.*)")
"""An absolute path, up to its file's name. Without one, the rest of the line: folders may hold spaces."""


def shareable(text: str) -> str:
    """The text without folders, the user's name or the host's, as the output folder gets shared."""
    return _own_names().sub("...", _FOLDERS.sub("", text))


@cache
def _own_names() -> re.Pattern[str]:
    host = os.uname().nodename
    words = [host, host.split(".")[0]]
    with suppress(KeyError, OSError):  # A container's user may have no name.
        words.append(getpass.getuser())
    return re.compile(rf"(?<![\w-])(?:{'|'.join(re.escape(word) for word in words if word)})(?!\w)")


def remove_scores(settings: Settings, scan: Scan) -> None:
    """Remove from the output folder what ``--norms none`` and ``--model none`` ask to be rid of."""
    for option, stage in (("norms", NORMS), ("model", CLASSIFICATION)):
        if option in settings.dropped:
            retract(settings.out_dir, scan, stage)


def remove_dropped_scores(settings: Settings) -> None:
    """Do the same where the participant level does not come: in old logs, and where the raw scan is gone."""
    out_dir = settings.out_dir
    if "model" in settings.dropped:
        remove_logged_predictions(out_dir)
    if not settings.dropped & {"norms", "model"}:
        return
    scans = scans_with(out_dir, QC)
    gone = {scan for scan in scans if not raw_source(settings.bids_dir, scan)}
    for scan in gone:
        remove_scores(settings, scan)
    # A page shows the scores too, and cannot be written again without a raw scan.
    for person in {scan.participant_id for scan in gone} - {scan.participant_id for scan in {*scans} - gone}:
        (out_dir / f"{person}.html").unlink(missing_ok=True)


class Mover:
    """Moves z-scores and predictions to the private folder, if they belong there.

    They are an earlier release's, or were made before people of the norms or the model joined the dataset.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._dataset = settings, output_origin(settings.out_dir).dataset
        self._obstacle = why_unusable(settings.out_dir, settings.private_dir)
        self._digests = private_digests(settings.out_dir)
        self._found: list[Exposed] = []

    @property
    def scans(self) -> set[Scan]:
        """Those whose results have been moved."""
        return set() if self._obstacle else {exposed.scan for exposed in self._found}

    def move(self, scan: Scan) -> None:
        out_dir, is_adni = self._settings.out_dir, bool(adni.participant_id(scan.participant_id))
        if exposed := Exposed.find(out_dir, scan, self._dataset, is_adni, self._digests):
            self._found.append(exposed)
            if not self._obstacle:
                exposed.move(make_private_folder(out_dir, self._settings.private_dir))

    def finish(self) -> list[str]:
        """Move the logs that show those predictions too. Returns a line for the user, if there were any."""
        if not self._found:
            return []
        models = sorted({name for exposed in self._found for name in exposed.models})
        sources = ", ".join([*sorted({name for exposed in self._found for name in exposed.norms}), *models])
        scans = counted(sorted(exposed.scan.name for exposed in self._found))
        results = f"z-scores or predictions from your own norms or models ({sources})"
        if self._obstacle:
            return [
                f"Do not share OUT_DIR: it holds {results}, which can give away diagnoses. They cannot be "
                f"moved out, as {self._obstacle}. Name a folder for them with --private-dir."
            ]
        move_logs(self._settings.out_dir, self._settings.private, models)
        return [
            f"Moved the {results} to '{self._settings.private}', as they can give away diagnoses: {scans}."
        ]
