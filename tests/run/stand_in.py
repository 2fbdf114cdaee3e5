"""The real participant level, in one process, with a stand-in for the arithmetic."""

from dataclasses import replace

from adflow.bids import inputs, names, publish
from adflow.bids.names import Scan
from adflow.bids.predictions import publish_predictions
from adflow.bids.products import product_of
from adflow.bids.tsv import write_tsv
from adflow.files import write_text
from adflow.models.folder import BUNDLED, resolve_model
from adflow.run import participant, runner
from adflow.run.execution import execute
from adflow.run.person import Report
from adflow.workflows import stages
from adflow.workflows.settings import Settings
from tests.datasets import make_dataset, without_workers

SCAN = Scan("sub-01")
IMAGES = (names.PREPROC_T1W, names.BRAIN_MASK)


def stand_in_job(settings, job, threads, work, plugin):
    """Every file's content is that of the input, so old results can be told from new ones."""
    content = (settings.bids_dir / job.source).read_text()
    if made := job.due.get("images"):
        files = [write_text(work / ending, content) for ending in IMAGES]
        write_text(work / names.BRAIN_MASK, made.settings.get("edited_mask", content))
        files.append(write_tsv(work / names.REGION_VOLUMES, [{"name": content, "volume_ml": 1}]))
        files.append(write_tsv(work / names.QC, [{"verdict": "pass", "reasons": content}]))
        with (settings.bids_dir.parent / "processed").open("a") as record:
            record.write(f"{job.unit.name}\n")
        made = replace(made, methods=["Made.", f"Stripping: {made.settings['skull_strip']}."])
        publish.publish(settings.out_dir, job.unit, "images", files, made, job.sources)
    row = {"model": content, "status": "missing_age", "predicted": None, "model_digest": "0" * 16}
    publish_predictions(settings.out_dir, job.source, [row], {content: {}}, job.due["classification"])


def stand_in_settings(tmp_path, monkeypatch):
    without_workers(monkeypatch)
    monkeypatch.setattr(execute, "run_job", stand_in_job)
    for module in (runner, participant):
        monkeypatch.setattr(module, "write_plan", lambda *_, **__: [])
    monkeypatch.setattr(Report, "write", lambda report: write_text(report.path, report.fingerprint()))
    endings = (*IMAGES, names.REGION_VOLUMES, names.QC, names.PREDICTIONS)
    monkeypatch.setattr(publish, "PRODUCTS", [product_of(ending) for ending in endings])
    monkeypatch.setattr(publish, "_is_whole", lambda path: path.stat().st_size > 0)
    monkeypatch.setattr(
        stages, "STAGES", [s for s in stages.STAGES if s.name in ("images", "classification")]
    )
    monkeypatch.setattr(inputs, "_SETTLED_SECONDS", -1)
    bids = make_dataset(tmp_path / "bids", {SCAN.name: b"first", "sub-02": b""})
    model = resolve_model(BUNDLED)
    return Settings(bids, tmp_path / "out", models=(model,), device="cpu", work_dir=tmp_path / "work")
