"""The methods text of stored results, from what each of them records, and its references."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from adflow.bids.description import output_origin
from adflow.bids.names import Scan
from adflow.bids.predictions import described_models, model_paragraphs
from adflow.bids.products import CLASSIFICATION, IMAGES, stage_tables
from adflow.bids.provenance import read_provenance
from adflow.data import DATA_DIR
from adflow.files import read_json

CITATION = re.compile(r"(?<=[\[ ])@(\w+)(?=[\];])")
ACKNOWLEDGEMENTS = "Acknowledgements"
"""The heading that comes last."""

Passage = tuple[str, tuple[str, ...]]
"""A stage's name, and the paragraphs that one of its results records."""


def passages(out_dir: Path, scans: Iterable[Scan]) -> dict[Passage, Scan]:
    """The different passages of these scans' results, each with the first scan that has it."""
    found: dict[Passage, Scan] = {}
    unrecorded = cache(lambda version: _unrecorded(out_dir, version))
    for scan in sorted(scans):
        for stage in stage_tables():
            made = read_provenance(out_dir, scan, stage) or read_provenance(out_dir, scan.person, stage)
            paragraphs = made.methods if made else ()
            if made and not paragraphs and stage == IMAGES:
                paragraphs = unrecorded(made.version)
            elif made and not paragraphs and stage == CLASSIFICATION:
                paragraphs = model_paragraphs(described_models(out_dir, scan))
            if paragraphs:
                found.setdefault((stage, tuple(paragraphs)), scan)
    return found


def paragraphs(markdown: str) -> Iterator[str]:
    """The text as results record it: each paragraph on one line, after the heading that it stands under."""
    heading = ""
    for part in re.split(r"^\s*(## .*)?$", markdown, flags=re.MULTILINE):
        if text := " ".join((part or "").split()):
            if text.startswith("## "):
                heading = f"{text}\n\n"
            else:
                yield heading + text


def methods_text(found: Iterable[Passage]) -> str:
    """Markdown that gives each paragraph once, and marks those that apply only to some scans."""
    by_stage = defaultdict(list)
    for stage, recorded in sorted(found):
        by_stage[stage].append(recorded)
    return "\n\n".join(text for stage in stage_tables() for text in _merged(by_stage[stage]))


def _merged(variants: list[tuple[str, ...]]) -> Iterator[str]:
    places = {text: place for variant in reversed(variants) for place, text in enumerate(variant)}
    for text in sorted(places, key=lambda text: (places[text], text)):
        yield text if all(text in variant for variant in variants) else f"For some scans: {text}"


def listed(items: Iterable[str], conjunction: str = "and") -> str:
    """``a, b and c``."""
    *others, last = items
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def references(text: str) -> dict[str, str]:
    """The BibTeX entries that a text cites as ``[@key]``, by key, in the order of their first citation."""
    entries = _bibliography()
    return {key: entries[key] for key in CITATION.findall(text) if key in entries}


def resolved(text: str) -> tuple[str, list[str]]:
    """The text with its citations as authors and years, and the references in alphabetical order.

    Unlike numbers, these stay right when a user deletes a paragraph or joins two texts.
    """
    works = {key: _fields(entry) for key, entry in references(text).items()}

    def cite(found: re.Match[str]) -> str:
        keys = CITATION.findall(found[0])
        if not works.keys() >= set(keys):
            return found[0]
        return "({})".format("; ".join(_author_and_year(works[key]) for key in keys))

    cited = re.sub(r"\[@\w+(; @\w+)*\]", cite, text)
    narrative = re.sub(r"(\w+ et al\.) \(\1, (\d+)\)", r"\1 (\2)", cited)
    return narrative, sorted(map(_reference, works.values()), key=str.casefold)


def _fields(entry: str) -> dict[str, str]:
    found = re.findall(r"(\w+) = \{((?:[^{}]|\{[^{}]*\})*)\}", entry)
    return {name: re.sub(r"[{}]", "", value).replace("--", "–") for name, value in found}


def _author_and_year(work: Mapping[str, str]) -> str:
    """Software and data without a year are told apart by their names."""
    first, *others = (name.split(",")[0] for name in work["author"].split(" and "))
    authors = f"{first} et al." if len(others) > 1 or "others" in others else " and ".join([first, *others])
    return f"{authors}, {work.get('year') or work['title'].split(':')[0]}"


def _reference(work: Mapping[str, str]) -> str:
    authors = work["author"].replace(" and others", ", et al.").replace(" and ", ", ")
    year = f" ({work['year']})" if "year" in work else ""
    place = ", ".join(work[name] for name in ("journal", "booktitle", "volume", "pages") if name in work)
    link = f"https://doi.org/{work['doi']}" if "doi" in work else work.get("url", "")
    parts = (authors + year, work["title"], place)
    return ("".join(f"{part.removesuffix('.')}. " for part in parts if part) + link).strip()


def with_citations(credit: str) -> str:
    """A model's or norms' own credit, with a citation after each DOI or address in the bibliography."""
    for key, entry in _bibliography().items():
        if link := re.search(r"(?:doi = \{|url = \{https://)(.+)\}", entry):
            credit = re.sub(rf"{re.escape(link[1])}(?![\w/])", rf"\g<0> [@{key}]", credit)
    return credit


@cache
def _bibliography() -> dict[str, str]:
    text = (DATA_DIR / "references.bib").read_text(encoding="utf-8")
    found = re.finditer(r"^@\w+\{(\w+),.*?^\}", text, re.DOTALL | re.MULTILINE)
    return {entry[1]: entry[0] for entry in found}


def earlier_text_file(out_dir: Path) -> Path:
    """Where the methods text of a release up to 0.2.0 is kept, once a later one has replaced it."""
    return out_dir / "logs" / "CITATION_earlier.md"


def _unrecorded(out_dir: Path, version: str) -> list[str]:
    """Up to 0.2.0 only the latest run was described. That text serves if it holds for all runs."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        runs = [read_json(file) for file in out_dir.glob("logs/runs/*/settings.json")]
        choices = {run["skull_strip"] for run in runs if run["version"] == version and not run["dry_run"]}
        file = earlier_text_file(out_dir)
        text = (file if file.exists() else file.with_name("CITATION.md")).read_text(encoding="utf-8")
        if len(choices) == 1 and text.startswith(f"T1-weighted scans were processed with adflow {version} "):
            return [part for part in text.strip().split("\n\n") if "were classified by" not in part]
    engine, _ = output_origin(out_dir)
    return [f"T1-weighted scans were processed with adflow {version} and its *{engine}* engine."]
