"""Methods text and graphs. ``make generated`` rewrites the committed drawings."""

import io
import pickle
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import networkx
import numpy as np
import pytest
from nipype import Function, IdentityInterface, Node, Workflow
from PIL import ImageFont

from adflow.bids import names
from adflow.bids.products import PRODUCTS
from adflow.bids.tsv import read_tsv
from adflow.captions import Caption
from adflow.engines.registry import ENGINES
from adflow.files import write_text
from adflow.imaging import template
from adflow.imaging.image import Image, load_image, save_image
from adflow.imaging.resample import coarsen
from adflow.imaging.transforms import Warp
from adflow.models.folder import BUNDLED, resolve_model
from adflow.run.logs import write_plan
from adflow.stats.norms.file import resolve_norms
from adflow.workflows import (
    init_ants_wf,
    init_apply_wf,
    init_brain_wf,
    init_classification_wf,
    init_norms_wf,
    init_scan_wf,
    init_spm_wf,
)
from adflow.workflows.graph.figure import draw
from adflow.workflows.graph.layout import lay_out
from adflow.workflows.graph.steps import steps_of
from adflow.workflows.graph.vector import to_pdf, to_svg
from adflow.workflows.settings import Job, Settings
from tests.datasets import DEMO, DEMO_T1W, REPOSITORY, adflow_here, demo_head, make_dataset


def logs_for(engine, out):
    write_plan(
        Settings(DEMO, out, engine=engine, models=(resolve_model(BUNDLED),), norms=resolve_norms("ixi")),
        out / "logs",
        with_methods=True,
    )
    return out / "logs"


@pytest.mark.parametrize("engine", ENGINES)
def test_the_drawn_graph_is_current(engine, tmp_path):
    logs = logs_for(engine, tmp_path)
    for suffix in ("dot", "svg", "pdf"):
        drawn = REPOSITORY / f"workflows/graphs/{engine}.{suffix}"
        assert drawn.read_bytes() == (logs / f"workflow.{suffix}").read_bytes()


def test_a_model_is_fed_by_the_step_that_makes_its_images(tmp_path):
    settings = Settings(DEMO, tmp_path, models=(resolve_model(BUNDLED),))
    steps = steps_of(init_scan_wf(settings=settings, job=Job(DEMO_T1W.relative_to(DEMO))))
    steps = networkx.relabel_nodes(
        steps, {name: caption.step for name, caption in steps.nodes(data="caption")}
    )
    assert set(steps.pred["Classification (oasis1)"]) == {"Linear alignment", "Participant data"}
    assert [step for step in steps if not steps.pred[step]] == ["T1-weighted scan"]


@pytest.mark.parametrize("seed", range(5))
def test_no_arrow_or_box_of_a_figure_overlaps_another_box_or_leaves_the_page(seed):
    graph = networkx.DiGraph(edge for edge in networkx.gnm_random_graph(16, 22, seed).edges)
    layout = lay_out(networkx.relabel_nodes(graph, str), 500, 150, 8)
    for row in layout.rows:
        sides = [layout.x[item] + side * layout.widths[item] / 2 for item in row for side in (-1, 1)]
        assert np.diff([0, *sides, 500]).min() > -1e-6
    row_of = {item: number for number, row in enumerate(layout.rows) for item in row}
    assert all(set(np.diff([row_of[item] for item in route])) == {1} for route in layout.routes)


def test_a_users_words_stay_text_in_the_figure():
    steps, words = networkx.DiGraph(), "<b>Größe & (x\\"
    steps.add_node("only", caption=Caption(words))
    drawing = draw(steps)
    assert [text.text for text in ElementTree.fromstring(to_svg(drawing)).findall("{*}text")] == [words]
    pdf = to_pdf(drawing)
    assert f"<{words.encode('cp1252').hex()}> Tj" in pdf
    starts = [int(start) for start in re.findall(r"^(\d{10}) 00000 n", pdf, re.MULTILINE)]
    assert [pdf[start:].split("\n")[0] for start in starts] == [f"{number} 0 obj" for number in range(1, 14)]


def test_the_pdf_embeds_its_fonts():
    pdf = (REPOSITORY / "workflows/graphs/fast.pdf").read_text()
    streams = re.findall(r"/ASCIIHexDecode>>\nstream\n([^>]+)", pdf)
    fonts = [ImageFont.truetype(io.BytesIO(bytes.fromhex(stream))) for stream in streams]
    assert [font.getname()[1] for font in fonts] == ["Regular", "Bold", "Italic"]
    assert pdf.count("/Type /Font ") == pdf.count("/FontFile2") == 3
    assert "/Widths [278 278 355 556 " in pdf  # as in Helvetica, from the space on


def test_change_follows_the_regions_and_the_verdict(tmp_path):
    dot = (logs_for("fast", tmp_path) / "workflow.dot").read_text()
    step = dict(re.findall(r'"(.+)" \[label="([\w ]+)', dot))
    edges = {(step[first], step[second]) for first, second in re.findall(r'"(.+)" -> "(.+)"', dot)}
    assert {edge for edge in edges if "Longitudinal registration" in edge} == {
        ("Parcellation", "Longitudinal registration"),
        ("Participant data", "Longitudinal registration"),
        ("Longitudinal registration", "Regional change"),
        ("Longitudinal registration", "Voxelwise change"),
    }


@pytest.mark.parametrize(
    ("engine", "own"), [("fast", "tohka2004"), ("ants", "tustison2010"), ("spm", "ashburner2005")]
)
def test_the_methods_cite_what_ran_and_nothing_else(engine, own, tmp_path):
    logs = logs_for(engine, tmp_path)
    cited = set(re.findall(r"@(\w+)", (logs / "CITATION.md").read_text()))
    assert cited == set(re.findall(r"@\w+\{(\w+),", (logs / "CITATION.bib").read_text()))
    assert cited & {"tohka2004", "tustison2010", "ashburner2005"} == {own}


def test_a_dry_run_writes_the_methods_and_processes_nothing(tmp_path):
    done = adflow_here(DEMO, tmp_path, "participant", "--dry_run", "--skull-strip", "skip")
    assert "sub-colin27_T1w.nii.gz" in done.stdout
    assert "skull-stripped beforehand" in (tmp_path / "logs/CITATION.md").read_text()
    assert [path.name for path in tmp_path.iterdir()] == ["logs"]


def test_a_workflow_connects_into_a_users_own(tmp_path):
    def mask_ml(brain):
        import nibabel

        image = nibabel.load(brain)
        return float((image.get_fdata() > 0).sum() * 0.027)

    brain, own = init_brain_wf(), Workflow("own", base_dir=tmp_path)
    (scan,) = make_dataset(tmp_path / "bids", {"sub-01": demo_head(3)}).rglob("*.gz")
    brain.inputs.inputnode.t1w = str(scan)
    own.connect(brain, "outputnode.brain", Node(Function(function=mask_ml), "volume"), "brain")
    (node,) = (node for node in own.run() if node.name == "volume")
    assert 1700 < node.result.outputs.out < 2100


def test_a_users_own_graph_gives_the_commands_probability_and_z_scores(demo_run, tmp_path):
    """The anatomical graph's outputs are stood in for by the command's copies of them."""
    out, scan = shutil.copytree(demo_run.out, tmp_path / "out"), demo_run.scan
    labels = write_text(tmp_path / "ages.tsv", f"participant_id\tage\tsex\n{scan.name}\t67.5\tM\n")
    assert adflow_here(demo_run.bids, out, "participant", "--labels", labels).returncode == 0
    files = {p.port: scan.path(demo_run.out, p.in_space(names.MNI)) for p in PRODUCTS if p.port}
    given = Node(IdentityInterface([*files, "age", "sex"]), "given")
    given.inputs.trait_set(age=67.5, sex="M", **{port: str(file) for port, file in files.items()})
    own = Workflow("own", base_dir=tmp_path)
    for part in (init_classification_wf(saliency=False), init_norms_wf()):
        for port in set(part.inputs.inputnode.get()) - {"verdict", "site"}:
            own.connect(given, port, part, f"inputnode.{port}")
    outputs = {node.name: node.result.outputs for node in own.run()}
    (row,) = read_tsv(scan.path(out, names.PREDICTIONS))
    assert row["age_adjusted"] == "yes"
    assert outputs["gather_predictions"].probabilities["AD"] == pytest.approx(float(row["p_AD"]), rel=1e-5)
    assert Path(outputs["compare_with_norms"].files[0]).read_text() == scan.path(out, names.NORMS).read_text()


def test_another_tools_node_can_give_the_mask(tmp_path):
    def threshold(t1w):
        from pathlib import Path

        import nibabel

        image = nibabel.load(t1w)
        mask = (image.get_fdata() > 0).astype("uint8")
        mask[:30] = 0
        nibabel.Nifti1Image(mask, image.affine).to_filename(file := str(Path("mask.nii").resolve()))
        return file

    (scan,) = make_dataset(tmp_path / "bids", {"sub-01": demo_head(3)}).rglob("*.gz")
    brain, tool = init_brain_wf(mask_method="By a threshold."), Node(Function(function=threshold), "tool")
    brain.inputs.inputnode.t1w = tool.inputs.t1w = str(scan)
    own = Workflow("own", base_dir=tmp_path)
    own.connect(tool, "out", brain, "inputnode.mask")
    outputs = {node.name: node.result.outputs for node in own.run()}
    given, used = load_image(outputs["tool"].out), load_image(outputs["brain_mask"].brain)
    assert np.count_nonzero(used.data) == np.count_nonzero(given.data)
    assert "By a threshold." in brain.methods and "deepbet" not in brain.methods


def test_the_methods_claim_the_fit_of_the_head_only_where_it_is_a_node():
    for engine in ENGINES:
        brain = init_brain_wf(engine=engine)
        assert ("rigid_head" in brain.list_node_names()) == ("a head that" in brain.methods)
    assert not [
        factory for factory in (init_ants_wf, init_spm_wf) if "head" in " ".join(factory().paragraphs())
    ]


def test_maps_are_named_after_the_space_of_their_warp(tmp_path):
    brain = coarsen(template.load_brain(), 6)
    still = Image(np.zeros((3, 2, 2, 2), np.float32), np.eye(4))
    step = init_apply_wf().get_node("template_maps")
    step.base_dir = tmp_path
    step.inputs.trait_set(
        corrected=save_image(brain, tmp_path / "brain.nii"),
        tissues=save_image(coarsen(template.load_priors(), 6), tmp_path / "tissues.nii"),
        normalization=Warp(np.eye(4), still, still, space=names.IXI549).save(tmp_path / "warp.npz"),
    )
    files = [Path(file).name for file in step.run().outputs.files]
    assert len(files) == 9 and all(names.IXI549 in file for file in files)


def test_a_node_survives_pickling_with_its_inputs():
    step = init_brain_wf(skull_strip="force").get_node("find_pose")
    copy = pickle.loads(pickle.dumps(step))
    assert copy.inputs.get_traitsfree() == step.inputs.get_traitsfree()
    assert copy.inputs.skull_strip == "force" and copy.inputs.trait("head").mandatory


def test_kept_work_holds_the_log_of_a_failed_spm_and_spares_the_steps_before_it(tmp_path):
    spm = write_text(
        tmp_path / "spm", "#!/bin/sh\necho found SPM12 r7771\n! grep -q spm_jobman adflow_batch.m\n"
    )
    spm.chmod(0o755)
    bids, work = make_dataset(tmp_path / "bids", {"sub-01": demo_head(3)}), tmp_path / "work"
    options = ["--engine", "spm", "--spm-command", f"{spm} script", "--keep-work", "-w", work]
    times = []
    for _ in range(2):
        done = adflow_here(bids, tmp_path / "out", "participant", *options)
        assert (done.returncode, "SPM stopped with status 1" in done.stdout) == (3, True)
        (log,), (mask,) = work.rglob("spm.log"), work.rglob("brain_mask/*.nii")
        times.append((mask.stat().st_mtime_ns, log.stat().st_mtime_ns))
    assert times[0][0] == times[1][0] and times[0][1] != times[1][1]
    (kept,) = work.iterdir()
    assert str(kept) in done.stdout and kept.stat().st_mode & 0o077 == 0


def test_the_methods_name_the_release_of_spm(tmp_path):
    write_plan(Settings(DEMO, tmp_path, engine="spm", release="SPM12 r7771"), tmp_path, with_methods=True)
    assert "of SPM12 r7771" in (tmp_path / "CITATION.md").read_text()
