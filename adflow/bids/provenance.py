"""What made a result. Each stage records it in the sidecar of its last table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from adflow import __version__
from adflow.bids import names
from adflow.bids.names import Unit
from adflow.bids.products import IMAGES, stage_tables
from adflow.bids.stored import older
from adflow.files import read_json


@dataclass(frozen=True)
class Provenance:
    revision: int
    """Of the stage's method. It is raised whenever the same input would give other numbers."""
    fingerprint: str
    """A digest of the inputs and the settings together."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """By scan, the digest of the raw file. For a person's stage, :attr:`identity` of the scan's images."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    methods: Sequence[str] = ()
    """The paragraphs of the methods text."""
    version: str = __version__
    mask_digest: str | None = None
    """Of the brain mask as it was published, so that an edit to that file is noticed."""
    lapsed_rating: str | None = None
    """Marks the ratings without a fingerprint that were written for an earlier input of the scan."""
    files: Sequence[str] = ()
    """Suffixes of the files that it published, where their names are not fixed."""
    rated_as: Sequence[str] = ()
    """A digest of the raw voxels and the user's mask, then what older ratings recorded for them."""
    made_from: str = ""
    """For the stages after the images, the :attr:`identity` of those that they read."""

    @property
    def rated_input(self) -> str:
        """What a new rating records, so that it lapses when the raw voxels or the user's mask change."""
        return self.rated_as[0] if self.rated_as else self.fingerprint

    def is_rated_input(self, recorded: str) -> bool:
        """Whether a rating that recorded this was given to the same voxels and mask."""
        return recorded in (*self.rated_as, self.fingerprint)

    @property
    def identity(self) -> str:
        """Equal for results of the same input, settings and method."""
        return f"{self.fingerprint}-{self.revision}"

    def as_sidecar(self) -> dict[str, Any]:
        more = {
            "MaskDigest": self.mask_digest,
            "LapsedRating": self.lapsed_rating,
            "Files": list(self.files),
            "RatedAs": list(self.rated_as),
            "MadeFrom": self.made_from,
        }
        return {
            "SoftwareVersion": self.version,
            "MethodRevision": self.revision,
            "Fingerprint": self.fingerprint,
            "InputDigests": dict(self.inputs),
            "Settings": dict(self.settings),
            "Methods": list(self.methods),
        } | {key: value for key, value in more.items() if value}


def read_provenance(out_dir: Path, unit: Unit, stage: str = IMAGES) -> Provenance | None:
    """None unless the stage has finished."""
    table = stage_tables()[stage]
    try:
        unit.path(out_dir, table).stat()  # It appears after its sidecar.
        content = read_json(unit.path(out_dir, names.sidecar(table)))
        version = str(content.get("SoftwareVersion", ""))
        return Provenance(
            revision=int(content.get("MethodRevision", older.method_revision(version))),
            fingerprint=str(content["Fingerprint"]),
            inputs=dict(content.get("InputDigests", {})),
            settings=dict(content.get("Settings", {})),
            methods=tuple(map(str, content.get("Methods", ()))),
            version=version,
            mask_digest=content.get("MaskDigest"),
            lapsed_rating=content.get("LapsedRating"),
            files=tuple(map(str, content.get("Files", ()))),
            rated_as=tuple(map(str, content.get("RatedAs", ()))),
            made_from=str(content.get("MadeFrom", "")),
        )
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
