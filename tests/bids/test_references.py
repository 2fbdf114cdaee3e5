"""The bibliography, and what the methods text cites from it."""

import re

from adflow.bids.methods import CITATION, references, resolved, with_citations
from tests.datasets import REPOSITORY


def test_every_citation_in_the_source_has_an_entry():
    source = "\n".join(file.read_text(encoding="utf-8") for file in REPOSITORY.glob("adflow/**/*.py"))
    assert set(CITATION.findall(source)) - set(references(source)) == {"key"}  # a docstring's example


def test_a_credit_cites_the_works_that_it_names_and_no_longer_doi():
    credit = "IXI (brain-development.org/ixi-dataset), doi:10.1038/sdata.2014.3. Not 10.1038/sdata.2014.35."
    assert with_citations(credit) == credit.replace("dataset)", "dataset [@ixi])").replace(
        "2014.3.", "2014.3 [@hanke2014]."
    )
    assert with_citations("studyforrest (doi:10.1038/sdata.2014.3)") == "studyforrest [@hanke2014]"


def test_citations_are_resolved_to_authors_and_years():
    text, cited = resolved(
        "As Hanke et al. [@hanke2014] did [@bradski2000; @ashburner2005; @cc3d], not [@nobody]."
    )
    works = "Bradski, 2000; Ashburner and Friston, 2005; Silversmith, n.d."
    assert text == f"As Hanke et al. (2014) did ({works}), not [@nobody]."
    assert [reference.split(",")[0] for reference in cited] == [
        "Ashburner",
        "Bradski",
        "Hanke",
        "Silversmith",
    ]
    assert cited[0] == (
        "Ashburner, J., Friston, K. J. (2005). Unified segmentation. NeuroImage, 26, 839–851. "
        "https://doi.org/10.1016/j.neuroimage.2005.02.018"
    )


def test_a_default_run_cites_the_data_and_libraries_behind_its_results(demo_run):
    cited = set(re.findall(r"^@\w+\{(\w+),", (demo_run.out / "logs/CITATION.bib").read_text(), re.MULTILINE))
    assert cited >= {"fonov2009", "manera2020", "antonelli2022", "ixi", "marcus2007"}
    assert cited >= {"paszke2019", "harris2020", "virtanen2020", "nibabel", "fisch2024", "simonyan2014"}
    assert not cited & {"abraham2014", "parmar2026", "deng2009", "tustison2021"}


def test_two_works_of_one_author_are_told_apart_and_no_tex_is_left():
    text, cited = resolved("[@fillvoids; @cc3d] [@jack2017]")
    assert text == "(Silversmith, n.d.-b; Silversmith, n.d.-a) (Jack et al., 2017)"
    assert "Alzheimer's & Dementia" in cited[0] and cited[1].startswith("Silversmith, W. (n.d.-a). cc3d")
