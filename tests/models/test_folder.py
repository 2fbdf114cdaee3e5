"""Model folders come from other people: what is wrong with one is named, and none of it is run."""

import pickle
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.numpy import save_file as save_arrays
from safetensors.torch import load_file, save_file

from adflow.bids.names import Scan
from adflow.bids.predictions import publish_predictions
from adflow.bids.provenance import Provenance
from adflow.cli.app import main as adflow
from adflow.files import file_digest, read_json, write_json
from adflow.models.folder import read_model
from adflow.reports.results import describe_model
from tests.datasets import DEMO
from tests.models.one_scan import classify_scan
from tests.reports.synthetic import Study
from tests.training.synthetic import make_dataset, run, train

FIRST, SECOND = "mtl_cnn_fold-1.safetensors", "mtl_cnn_fold-2.safetensors"


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    root = make_dataset(tmp_path_factory.mktemp("clinic"))
    train(root, root / "model", "--set", "training.epochs=1")
    return root


@pytest.fixture
def model(clinic, tmp_path):
    return shutil.copytree(clinic / "model", tmp_path / "model")


def setting(key, value):
    def change(folder):
        content = section = read_json(folder / "model.json")
        *parents, last = key.split("/")
        for name in parents:
            section = section[name]
        section[last] = value
        write_json(folder / "model.json", content)

    return change


def text(name, content):
    return lambda folder: (folder / name).write_text(content)


def vouched_for(write):
    """Other weights, with their checksum in ``model.json``, as their maker could put it."""

    def change(folder):
        write(folder / SECOND)
        setting(f"weights/{SECOND}", file_digest(folder / SECOND))(folder)

    return change


class Trap:
    """Creates a file when it is unpickled."""

    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return Path.touch, (self.file,)


def pickled(file):
    file.write_bytes(pickle.dumps([Trap(file.with_name("ran")), bytes(10**5)]))


def with_tensor(name, tensor):
    return vouched_for(lambda file: save_file(load_file(file.with_name(FIRST)) | {name: tensor}, file))


def flip_a_bit(folder):
    content = (folder / SECOND).read_bytes()
    (folder / SECOND).write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def swap_folds(folder):
    for old, new in ((FIRST, "spare"), (SECOND, FIRST), ("spare", SECOND)):
        (folder / old).rename(folder / new)


def huge_network(folder):
    setting("recipe/input/size", [512, 512, 512])(folder)
    setting("recipe/input/spacing", 1)(folder)
    setting("recipe/network/architectures", ["vgg16_3d"])(folder)
    for name in (FIRST, SECOND):
        renamed = (folder / name).rename(folder / name.replace("mtl_cnn", "vgg16_3d"))
        setting(f"weights/{renamed.name}", file_digest(renamed))(folder)


FOUND_AT_ONCE = {
    "no description": (lambda folder: (folder / "model.json").unlink(), "holds no model.json"),
    "truncated": (text("model.json", '{"format_version": 1, "na'), "is not JSON"),
    "bottomless": (text("model.json", "[" * 10**5), "recursion"),
    "foreign": (text("model.json", '{"format": "layers-model"}'), "adflow did not write it"),
    "newer": (text("model.json", '{"format_version": 4}'), "is 4, and this adflow reads 3. Upgrade"),
    "module": (setting("recipe/network/architectures", ["os"]), "architectures must be among"),
    "path to a module": (setting("recipe/network/architectures", ["../card"]), "architectures must be among"),
    "path to an input": (setting("recipe/input/files", ["space-a_b/../../c.nii"]), "recipe.input.files"),
    "size": (setting("recipe/input/size", [10**6] * 3), "recipe.input.size"),
    "spacing": (setting("recipe/input/spacing", 1e-6), "recipe.input.spacing"),
    "channels": (setting("recipe/input/files", ["space-a_b.nii"] * 500_000), "the limit is"),
    "folds": (setting("recipe/split/folds", 10**12), "recipe.split.folds"),
    "classes": (setting("classes", ["CN", "MCI", "AD"]), "do not fit the calibration"),
    "twin classes": (setting("classes", ["A/D", "AD"]), "names differ"),
    "calibration": (setting("decisions", {}), "no calibration"),
    "reversed": (setting("decisions/model/slope", -1), "decisions.model.slope"),
    "missing fold": (lambda folder: (folder / SECOND).unlink(), f"lacks its weights file {SECOND}"),
    "pointer": (text(SECOND, "version https://git-lfs.github.com/spec/v1"), f"{SECOND} is damaged"),
    "one bit": (flip_a_bit, f"{SECOND} is damaged"),
    "swapped": (swap_folds, f"{FIRST} holds the weights of {SECOND}"),
    "pickle": (vouched_for(pickled), "not a safetensors file"),
    "NaN": (with_tensor("head.bias", torch.tensor([0, torch.nan])), "not numbers"),
}
FOUND_ON_LOADING = {
    "other shape": (with_tensor("head.bias", torch.zeros(7)), "another network"),
    "huge": (huge_network, "too small for the network"),
}


@pytest.mark.parametrize("kind", FOUND_AT_ONCE | FOUND_ON_LOADING)
def test_every_command_refuses_a_bad_folder_with_its_cause(clinic, model, tmp_path, capsys, kind):
    damage, cause = (FOUND_AT_ONCE | FOUND_ON_LOADING)[kind]
    read_model(model)
    damage(model)
    out = tmp_path / "out"
    commands = [
        (run, "info", model),
        (run, "predict", clinic, out, "--model", model),
        (run, "evaluate", clinic, out, "--model", model),
        (run, "train", clinic, out, "--recipe", clinic / "recipe.toml", "--start-from", model),
    ]
    if kind in FOUND_AT_ONCE:
        commands.append((adflow, [str(word) for word in (DEMO, out, "participant", "--model", model)]))
    for command, *arguments in commands:
        assert command(*arguments) == 1
        assert cause in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert not (model / "ran").exists()


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("baselines.safetensors", pickled),
        (
            "baselines.safetensors",
            lambda file: save_arrays({"baseline-voxels": torch.ones(2, 2, 9).numpy()}, file),
        ),
        ("history.tsv", lambda file: file.write_text("epoch\tloss\n1\thigh\n")),
    ],
)
def test_evaluate_checks_the_files_that_only_it_reads(clinic, model, tmp_path, capsys, name, write):
    write(model / name)
    assert run("evaluate", clinic, tmp_path / "out", "--model", model) == 1
    assert f"In 'model', {name} is" in capsys.readouterr().err
    assert not (model / "ran").exists()


def test_trials_must_be_of_one_study(clinic, model, tmp_path, capsys):
    for number in (1, 2):
        shutil.copytree(model, tmp_path / f"study/trial-{number}")
    assert run("evaluate", clinic, tmp_path / "out", "--model", tmp_path / "study") == 1
    assert "not different trials of one study" in capsys.readouterr().err


def test_a_checkpoint_runs_no_code(clinic, tmp_path, capsys):
    checkpoint = tmp_path / "new.training/trial-1/mtl_cnn_fold-1.checkpoint"
    checkpoint.parent.mkdir(parents=True)
    torch.save(Trap(tmp_path / "ran"), checkpoint)
    assert run("train", clinic, tmp_path / "new", "--recipe", clinic / "recipe.toml") == 1
    assert "fold-1.checkpoint is damaged" in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()


def test_a_models_text_stays_text_in_file_names_and_pages(model, tmp_path):
    markup = "../<blink>$x^$"
    for key in ("name", "dataset", "recipe/description"):
        setting(key, markup)(model)
    setting("recipe/notes", f"{markup} [a](javascript:b) ![c](d.png)")(model)
    setting("classes", ["CN", markup])(model)
    setting("people", {markup: 1})(model)
    root = make_dataset(tmp_path / "clinic", 8, name="Other")
    (root / "participants.tsv").write_text((root / "participants.tsv").read_text().replace("AD", markup))
    row = classify_scan(root, Scan("sub-001"), model, saliency=True)
    assert {file.parent for file in tmp_path.rglob("*saliency*")} == {root / "sub-001/anat"}
    assert run("evaluate", root, tmp_path / "evaluation", "--model", model) == 0
    study = Study(tmp_path)
    scan = study.add_tables("sub-001")
    about = {markup: describe_model(read_model(model))}
    publish_predictions(study.out, scan.path(Path(), "T1w.nii.gz"), [row], about, Provenance(1, ""))
    assert adflow([str(study.bids), str(study.out), "group"]) == 0
    for page in (tmp_path / "evaluation/evaluation.html", study.out / "group.html"):
        html = page.read_text()
        assert "&lt;blink&gt;" in html
        assert not [live for live in ("<blink", '"javascript:', 'src="d.png') if live in html]
