"""Rewrite what the tests compare with a real run: the example output tree and the drawn graphs."""

import shutil
import tempfile
from pathlib import Path

from adflow.cli.app import main
from adflow.engines.registry import ENGINES
from adflow.models.folder import BUNDLED, resolve_model
from adflow.run.logs import write_plan
from adflow.stats.norms.file import resolve_norms
from adflow.workflows.settings import Settings

ROOT = Path(__file__).parents[1].resolve()
DEMO = ROOT / "tests/data/demo"


def write_example_tree(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory() as out:
        assert main([str(DEMO), out, "participant"]) == 0
        shutil.copytree(out, folder, ignore=shutil.ignore_patterns("runs"))
    folder.chmod(0o755)
    for file in folder.rglob("*"):
        if file.suffix in (".gz", ".h5", ".html", ".jpg", ".pdf", ".svg") or file.parent.name == "inputs":
            file.write_bytes(b"")


def write_graphs(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for engine in ENGINES:
        with tempfile.TemporaryDirectory() as out:
            write_plan(
                Settings(
                    DEMO,
                    Path(out),
                    engine=engine,
                    models=(resolve_model(BUNDLED),),
                    norms=resolve_norms("ixi"),
                ),
                Path(out),
            )
            for suffix in ("dot", "svg", "pdf"):
                shutil.copyfile(Path(out, f"workflow.{suffix}"), folder / f"{engine}.{suffix}")


if __name__ == "__main__":
    write_graphs(ROOT / "workflows/graphs")
    write_example_tree(ROOT / "bids_derivatives")
