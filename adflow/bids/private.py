"""The private folder: what must not be shared along with the output folder.

It holds the paths of the user's own files, and whatever was fitted to the dataset's labels.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

from adflow.errors import DatasetError
from adflow.files import write_text

_README = """\
Do not share this folder.

adflow keeps here what would give away people's diagnoses or scores: statistical analyses, z-scores from
norms of the study's own controls, predictions of models that were trained on these people, and the pages
that show them. It also keeps the paths of your tables, norms, masks, atlases and models.

The output folder that it belongs to holds none of these, and is made to be shared.
"""


def private_folder(out_dir: Path, named: Path | None = None) -> Path:
    """Where the private folder is, or would be. ``named`` is the value of ``--private-dir``."""
    out_dir = out_dir.resolve()
    return named or out_dir.parent / f"{out_dir.name}.private"


def why_unusable(out_dir: Path, named: Path | None = None) -> str | None:
    """Why nothing can be kept in the private folder. This writes nothing."""
    folder = private_folder(out_dir, named)
    if folder.resolve().is_relative_to(out_dir.resolve()):
        return f"'{folder}' lies in OUT_DIR, which is made to be shared"
    if out_dir.resolve().is_relative_to(folder.resolve()):
        return f"'{folder}' holds OUT_DIR itself"
    if not named and os.path.ismount(out_dir) and not os.path.ismount(folder):
        return f"OUT_DIR is a mount point, so '{folder}' would not outlast a container"
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        return f"'{folder}' cannot be written"
    return None


def check_private_folder(out_dir: Path, named: Path | None, needed_for: str) -> None:
    """Call this before any work. ``needed_for`` names the results, such as ``An analysis``."""
    if cause := why_unusable(out_dir, named):
        raise DatasetError(
            f"{needed_for} can give away diagnoses, and must go into a private folder, but {cause}. "
            "Name a folder outside OUT_DIR with --private-dir."
        )


def is_in_use(folder: Path) -> bool:
    """Whether :func:`make_private_folder` has prepared it."""
    return os.access(folder / "README", os.F_OK)


def make_private_folder(out_dir: Path, named: Path | None = None) -> Path:
    """Call this when something is about to be written there. Its owner's group keeps its access."""
    folder = private_folder(out_dir, named)
    folder.mkdir(0o770, parents=True, exist_ok=True)
    if not is_in_use(folder):
        with suppress(PermissionError):  # Someone else has prepared the folder, and chosen who may read it.
            folder.chmod(stat.S_IMODE(folder.stat().st_mode) & ~stat.S_IRWXO)
        write_text(folder / "README", _README)
    return folder
