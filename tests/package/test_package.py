"""Each way of installing the last commit, in an environment outside the checkout: `make test-package`."""

import os
import shlex
import shutil
import stat
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from adflow.bids.names import PREDICTIONS, Scan
from adflow.bids.tsv import read_tsv
from tests.datasets import DEMO, REPOSITORY


def run(*command, **options):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    return subprocess.check_output(command, text=True, **{"env": inherited} | options)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", "--quiet", REPOSITORY, folder)
    run(sys.executable, "-m", "build", folder, cwd=folder.parent)
    return folder


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The dependencies are installed once, with the wheel. Later tests replace only adflow."""
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder)
    return folder / "bin"


def container_recipe(clone):
    lines = (clone / "workflows/Dockerfile").read_text().splitlines()
    return [shlex.split(line, comments=True) for line in lines]


def container_arguments(clone, root):
    """Carry out the recipe's COPY lines under ``root``, and return the arguments that install adflow."""
    lines = container_recipe(clone)
    for *sources, target in (line[1:] for line in lines if line[:1] == ["COPY"]):
        (folder := root / target.lstrip("/")).mkdir(parents=True, exist_ok=True)
        for source in (clone / name for name in sources):
            if source.is_dir():
                shutil.copytree(source, folder, dirs_exist_ok=True)
            else:
                shutil.copy(source, folder)
    _pytorch, words = (line[3:] for line in lines if line[:3] == ["RUN", "pip", "install"])
    return [f"{root}{word}" if word.startswith("/") else word for word in words]


def test_the_wheel_is_small_and_holds_the_package_with_its_licences(clone):
    (wheel,) = clone.glob("dist/*.whl")
    assert wheel.stat().st_size < 40e6
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        assert "OASIS" in archive.read("adflow/data/models/oasis1/README.md").decode()
    tracked = run("git", "ls-files", "adflow", cwd=clone).splitlines()
    assert {name for name in names if ".dist-info/" not in name} == set(tracked)
    licences = {name.partition(".dist-info/licenses/")[2] for name in names}
    assert {"LICENSE", "adflow/data/template/LICENSE"} <= licences


def test_any_user_of_the_container_has_a_home_for_downloaded_weights(clone):
    settings = (word for line in container_recipe(clone) if line[:1] == ["ENV"] for word in line[1:])
    home = Path(dict(setting.split("=") for setting in settings)["HOME"])
    assert home.stat().st_mode & stat.S_IWOTH  # This machine's folders stand in for the image's.


@pytest.mark.parametrize("source", ["wheel", "source archive", "git", "container recipe"])
def test_an_installation_does_the_main_job(clone, programs, tmp_path, source):
    constrained = ["--constraint", clone / ".ci/constraints.txt"]
    arguments = {
        "wheel": [*constrained, *clone.glob("dist/*.whl")],
        "source archive": [*constrained, *clone.glob("dist/*.tar.gz")],
        "git": [*constrained, f"git+{clone.as_uri()}"],
        "container recipe": container_arguments(clone, tmp_path),
    }[source]
    run(programs / "pip", "uninstall", "--quiet", "--yes", "adflow")
    assert not (programs / "adflow").exists()
    run(programs / "pip", "install", "--quiet", "--no-compile", *arguments, cwd=tmp_path)
    bare = {"cwd": tmp_path, "env": {"PATH": os.defpath, "HOME": str(tmp_path / "no-home")}}
    bids = shutil.copytree(DEMO, tmp_path / "bids")
    for level in ("participant", "group"):
        run(programs / "adflow", bids, "out", level, "--nprocs", "1", **bare)
    assert [row["status"] for row in read_tsv(Scan("sub-colin27").path(tmp_path / "out", PREDICTIONS))] == [
        "ok"
    ]
    pages = {page.name for page in tmp_path.glob("out/*.html")}
    assert pages == {"sub-colin27.html", "group.html", "group_review.html"}
    assert "parameters" in run(programs / "adflow-model", "info", "parmar-small", **bare)
    assert not (tmp_path / "no-home").exists()
