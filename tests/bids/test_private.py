import os
import stat

import pytest

from adflow.bids.private import check_private_folder, make_private_folder, private_folder
from adflow.errors import DatasetError


@pytest.mark.parametrize("prepared", [False, True])
def test_it_lies_beside_the_output_and_is_closed_to_others(tmp_path, prepared):
    out_dir = tmp_path / "out.v2"
    check_private_folder(out_dir, None, "An analysis")
    assert not any(tmp_path.iterdir())
    if prepared:
        private_folder(out_dir).mkdir(0o755)
    folder = make_private_folder(out_dir)
    assert folder == tmp_path / "out.v2.private"
    assert not folder.stat().st_mode & stat.S_IRWXO
    assert (folder / "README").read_text().startswith("Do not share")


def test_a_folder_that_would_be_shared_or_lost_is_refused(tmp_path, monkeypatch):
    out_dir = tmp_path / "out"
    (tmp_path / "file").touch()
    monkeypatch.setattr(os.path, "ismount", lambda path: path == out_dir)
    causes = {
        None: "mount point",
        out_dir / "private": "lies in OUT_DIR",
        tmp_path: "holds OUT_DIR",
        tmp_path / "file" / "private": "cannot be written",
    }
    for named, cause in causes.items():
        with pytest.raises(DatasetError, match=f"{cause}.*--private-dir"):
            check_private_folder(out_dir, named, "An analysis")
    check_private_folder(out_dir, tmp_path / "elsewhere", "An analysis")
