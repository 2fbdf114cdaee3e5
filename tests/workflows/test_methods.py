"""The methods text of a study."""

import re
import shutil
from dataclasses import replace

from adflow.bids.methods import methods_text, paragraphs
from adflow.bids.names import Scan
from adflow.bids.provenance import Provenance
from adflow.bids.results import ERROR, NOT_RUN, Result
from adflow.bids.stored.masks import EDITED_MASK
from adflow.models.folder import BUNDLED, read_model, resolve_model
from adflow.models.methods import training_paragraph, use_paragraph
from adflow.models.recipe import load_recipe
from adflow.run.logs import describe_study
from adflow.study.counts import count_scans
from adflow.study.ratings import read_result
from adflow.workflows.settings import Settings

SCANS = [Scan(f"sub-{number // 2}_ses-{number % 2}") for number in range(7)]


def test_each_thing_is_said_once_under_its_heading_with_counts_and_thanks_at_the_end():
    def recorded(mask):
        text = f"## Steps\n It was\n read.\n\n{mask}\n## Acknowledgements\nThanks.\n## Steps\nDone."
        return tuple(paragraphs(text))

    found = {
        ("images", recorded("The mask was edited.")): set(SCANS[:2]),
        ("images", recorded("The mask was found.")): set(SCANS[2:]),
        ("norms", ("## Norms\n\nCompared.", "## Acknowledgements\n\nThanks.")): set(SCANS[:3]),
        ("classification", ("A paragraph of 0.3.0.",)): set(SCANS),
    }
    assert methods_text(found, "All passed.").split("\n\n") == [
        "## Steps",
        "It was read. For 5 of the 7 scans, the mask was found. "
        "For 2 of the 7 scans, the mask was edited. Done.",
        *("## Norms", "Compared.", "## Classification", "A paragraph of 0.3.0."),
        *("## Quality control", "All passed.", "## Acknowledgements", "Thanks."),
    ]


def test_scans_that_failed_were_reviewed_or_were_edited_are_counted():
    made = Provenance(3, "")
    results = [
        Result(SCANS[0], "pass", made=replace(made, settings={EDITED_MASK: "digest"})),
        Result(SCANS[1], "pass", made=made, overruled="pass"),
        Result(SCANS[2], "fail", made=made, overruled="warn"),
        Result(SCANS[3], "fail", made=made),
        Result(SCANS[4], "warn", made=made),
        Result(SCANS[5], ERROR),
        Result(SCANS[6], NOT_RUN),
    ]
    assert count_scans(results) == (
        "Of 7 scans from 4 people, 5 were processed; 1 could not be processed; 1 had not been run. "
        "The checks passed 2, gave a warning for 2 and failed 1. Raters reviewed 2 scans visually and "
        "changed the verdict of 1, after which 2 failed and 3 remained. "
        "The brain mask was edited by hand in 1 scan."
    )


def test_a_trained_models_text_has_its_network_splits_and_trials_and_no_names_of_settings():
    info = read_model(resolve_model(BUNDLED)).model_copy(
        update={"recipe": load_recipe("bae2020"), "trial": 2}
    )
    text = f"{use_paragraph(info)} {training_paragraph(info)}"
    for words in ("Inception-v4", "age and sex", "test set of 20%", "5 folds", "5 trials", "trial 2", "±10°"):
        assert words in text
    assert "_" not in text


def test_a_run_writes_a_page_without_unresolved_citations(demo_run):
    text, page = ((demo_run.out / f"logs/CITATION.{kind}").read_text() for kind in ("md", "html"))
    headings = re.findall(r"^## (.+)", text, re.MULTILINE)
    assert headings[-1] == "Acknowledgements" and text.count("P50 AG05681") == 1
    assert "Of 1 scan from 1 person, 1 was processed." in text
    assert re.findall(r"<h3>(.+)</h3>", page) == [*headings, "References"]
    assert "@" not in page and "(Fisch et al., 2024)" in page
    assert page.count("<li>") == len(set(re.findall(r"@(\w+)", text)))


def test_a_model_of_the_studys_own_people_is_described_only_in_the_private_folder(demo_run, tmp_path):
    settings = Settings(demo_run.bids, shutil.copytree(demo_run.out, tmp_path / "out"))
    (settings.private / demo_run.scan.folder).mkdir(parents=True)
    for file in settings.out_dir.rglob("*_predictions.*"):
        file.rename(settings.private / file.relative_to(settings.out_dir))
    describe_study(settings, [read_result(settings.out_dir, demo_run.scan)])
    shared, whole = (
        (root / "logs/CITATION.html").read_text() for root in (settings.out_dir, settings.private)
    )
    assert "deepbet" in shared and "deepbet" in whole
    assert "78 CN" in whole and "78 CN" not in shared
