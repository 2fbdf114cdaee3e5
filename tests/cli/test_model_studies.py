import os
import subprocess
from pathlib import Path

import pytest

from adflow.cli.model_parser import build_parser

SCRIPTS = Path(__file__).parents[2] / "workflows"
ODD = "St Mary's $HOME"


@pytest.mark.parametrize(
    ("script", "datasets", "commands"),
    [
        ("bae2020_study.sh", [ODD, "b"], ["train", "train", "evaluate", "evaluate", "compare", "paper"]),
        ("parmar_study.sh", [ODD], ["train", "evaluate", "train", "evaluate", "paper"]),
    ],
)
def test_study_scripts_give_valid_commands_and_outlive_a_bad_scan(tmp_path, script, datasets, commands):
    for name, body in (("adflow", "exit 3"), ("adflow-model", 'printf "%s\t" "$@"; echo')):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    output = subprocess.check_output(
        [SCRIPTS / script, *datasets, "out", "--select", "age >= 60"],
        env=os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"},
        text=True,
    )
    calls = [build_parser().parse_args(line.split("\t")[:-1]) for line in output.splitlines()]
    assert [call.command for call in calls] == commands
    assert (calls[0].labels, calls[0].select) == (Path(ODD), ["age >= 60"])
    trained = {str(call.model_dir) for call in calls if call.command == "train"}
    assert {model for call in calls if call.command == "evaluate" for model in call.model} == trained
