"""A folder of derivatives, as models see it."""

import csv
import hashlib
from dataclasses import dataclass
from pathlib import Path

from adflow.bids.derivatives import error_note
from adflow.bids.names import IXI549, MNI, QC, Scan, scans_with
from adflow.bids.tsv import read_tsv
from adflow.errors import DatasetError
from adflow.files import read_json
from adflow.models.recipe import InputSpec


@dataclass(frozen=True)
class Source:
    root: Path
    dataset: str
    """The name of the raw dataset, which stays the same when it is processed again."""
    engine: str | None

    @classmethod
    def open(cls, root: Path) -> "Source":
        try:
            description = read_json(root / "dataset_description.json")
            names = [item.get("Name") for item in (*description.get("SourceDatasets", ()), description)]
            engines = [item.get("Engine") for item in description.get("GeneratedBy", ())]
        except (OSError, ValueError, AttributeError, TypeError):
            raise DatasetError(
                f"'{root.name}' is not a folder of derivatives: it has no valid dataset_description.json."
            ) from None
        return cls(root, str(next(filter(None, names), "")), next(filter(None, engines), None))

    def endings(self, spec: InputSpec) -> list[str]:
        return [file.replace("{template}", IXI549 if self.engine == "spm" else MNI) for file in spec.files]

    def files(self, scan: Scan, spec: InputSpec) -> list[Path]:
        return [scan.path(self.root, ending) for ending in self.endings(spec)]

    def space(self, spec: InputSpec) -> str:
        """The entity, such as ``space-MNIaffine``, of the files that ``spec`` reads."""
        return self.endings(spec)[0].split("_")[0]

    def scans(self, spec: InputSpec) -> list[Scan]:
        """Every scan that has the input, or a QC verdict that may say why it has not."""
        ending = self.endings(spec)[0]
        found = scans_with(self.root, ending)
        if not found:
            raise DatasetError(
                f"No scan in '{self.root.name}' has the file that the model reads, *_{ending}. "
                "Give the output folder of `adflow BIDS_DIR OUT_DIR participant`."
            )
        return sorted({*found, *scans_with(self.root, QC)})

    def failed_qc(self, scan: Scan) -> bool:
        """Derivatives that other software made have no verdict, and are taken as they are.

        adflow's own are half written without one, and may be of another image beside an error note.
        """
        file = scan.path(self.root, QC)
        if not file.exists():
            return self.engine is not None
        try:
            verdicts = [row.get("verdict") for row in read_tsv(file)]
        except (UnicodeDecodeError, csv.Error):
            return True
        return verdicts not in (["pass"], ["warn"]) or error_note(self.root, scan).exists()

    def person_key(self, scan: Scan) -> str:
        """Recognises a person without listing labels. Whoever knows the dataset's name can reverse it."""
        return hashlib.sha256(f"{self.dataset}\n{scan.participant_id}".encode()).hexdigest()[:16]
