"""The methods text of stored results, from what each of them records, and its references."""

import itertools
import re
import string
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from adflow.bids.description import output_origin
from adflow.bids.names import Scan
from adflow.bids.predictions import described_models, model_paragraphs
from adflow.bids.products import CLASSIFICATION, IMAGES, stage_tables
from adflow.bids.provenance import read_provenance
from adflow.bids.stored import older
from adflow.data import DATA_DIR

CITATION = re.compile(r"(?<=[\[ ])@(\w+)(?=[\];])")
QUALITY_CONTROL, ACKNOWLEDGEMENTS = "Quality control", "Acknowledgements"
"""The headings of the counts of scans, and of what comes last."""
_LONGEST_JOINED = 700
"""A text of more letters is a paragraph of its own."""

Passage = tuple[str, tuple[str, ...]]
"""A stage's name, and the paragraphs that one of its results records."""


def passages(folders: Sequence[Path], scans: Collection[Scan]) -> dict[Passage, set[Scan]]:
    """The different passages of these scans' results, each with the scans that have it.

    ``folders`` are the output folder, and the private one if its results are to be described too.
    """
    found: dict[Passage, set[Scan]] = defaultdict(set)
    unrecorded = cache(lambda version: older.methods(folders[0], version, output_origin(folders[0]).engine))
    for folder, scan, stage in itertools.product(set(folders), scans, stage_tables()):
        provenance = read_provenance(folder, scan, stage) or read_provenance(folder, scan.person, stage)
        recorded = provenance.methods if provenance else ()
        if provenance and not recorded and stage == IMAGES:
            recorded = unrecorded(provenance.version)
        elif provenance and not recorded and stage == CLASSIFICATION:
            recorded = model_paragraphs(described_models(folder, scan))
        if recorded:
            found[stage, tuple(recorded)].add(scan)
    return dict(found)


def paragraphs(markdown: str) -> Iterator[str]:
    """The text as results record it: each paragraph on one line, after the heading that it stands under."""
    heading = ""
    for part in re.split(r"^\s*(## .*)?$", markdown, flags=re.MULTILINE):
        if text := " ".join((part or "").split()):
            if text.startswith("## "):
                heading = f"{text}\n\n"
            else:
                yield heading + text


def methods_text(found: Mapping[Passage, set[Scan]], quality: str = "", counts: bool = True) -> str:
    """Markdown that says each thing once, under its heading, and of how many scans if not of all.

    ``quality`` ends the section on quality control. Without ``counts``, the scans are only examples.
    """
    sections: dict[str, list[tuple[str, bool]]] = defaultdict(list)
    for stage in stage_tables():
        variants = {recorded: scans for (name, recorded), scans in sorted(found.items()) if name == stage}
        total = len(set().union(*variants.values()))
        for paragraph, scans in _scans_by_paragraph(variants).items():
            heading, _, text = paragraph.removeprefix("## ").rpartition("\n\n")
            is_apart = heading in ("", ACKNOWLEDGEMENTS) or len(text) > _LONGEST_JOINED
            if len(scans) < total and heading != ACKNOWLEDGEMENTS:
                is_apart |= bool(re.search(r"\. [A-Z]", text))  # or it is not clear where the exception ends
                text = _only_for(f"{len(scans)} of the {total}" if counts else "some", text)
            # Up to 0.3.0 no paragraph had a heading.
            sections[heading or ("" if stage == IMAGES else stage.capitalize())].append((text, is_apart))
    if quality:
        sections[QUALITY_CONTROL].append((quality, False))
    order = sorted(sections, key=lambda heading: (bool(heading), heading == ACKNOWLEDGEMENTS))
    return "\n\n".join(part for heading in order for part in _section(heading, sections[heading]))


def _scans_by_paragraph(variants: Mapping[tuple[str, ...], set[Scan]]) -> dict[str, set[Scan]]:
    """In the order of the texts. Of two paragraphs in one place, that of more scans comes first."""
    places: dict[str, int] = {}
    scans_of: dict[str, set[Scan]] = defaultdict(set)
    for recorded, scans in variants.items():
        for place, paragraph in enumerate(part for text in recorded for part in paragraphs(text)):
            places.setdefault(paragraph, place)
            scans_of[paragraph] |= scans
    return dict(sorted(scans_of.items(), key=lambda item: (places[item[0]], -len(item[1]))))


def _only_for(share: str, text: str) -> str:
    starts_with_word = re.match(r"[A-Z][a-z]* ", text)
    return f"For {share} scans, {text[0].lower() + text[1:] if starts_with_word else text}"


def _section(heading: str, texts: Iterable[tuple[str, bool]]) -> Iterator[str]:
    """The heading and its paragraphs. Texts that are not to stand apart run on."""
    if heading:
        yield f"## {heading}"
    for is_apart, run in itertools.groupby(dict(texts).items(), key=lambda item: item[1]):
        parts = [text for text, _ in run]
        yield from parts if is_apart else [" ".join(parts)]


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
    _tell_apart(works.values())

    def cite(found: re.Match[str]) -> str:
        keys = CITATION.findall(found[0])
        if not works.keys() >= set(keys):
            return found[0]
        return "({})".format("; ".join(_author_and_year(works[key]) for key in keys))

    cited = re.sub(r"\[@\w+(; @\w+)*\]", cite, text)
    cited = re.sub(r"(\w+ et al\.) \(\1, (\d+)\)", r"\1 (\2)", cited)  # Bae et al. (2020)
    cited = re.sub(r"(\w+ et al\.) (\d+)(, doi:\S+) \(\1, \2\)", r"\1 \2\3", cited)  # A credit had cited it.
    return cited, sorted(map(_reference, works.values()), key=str.casefold)


def _fields(entry: str) -> dict[str, str]:
    found = re.findall(r"(\w+) = \{((?:[^{}]|\{[^{}]*\})*)\}", entry)
    return {name: re.sub(r"[{}\\]", "", value).replace("--", "–") for name, value in found}


def _tell_apart(works: Iterable[dict[str, str]]) -> None:
    """Add a letter to the years of works that would be cited alike."""
    alike = defaultdict(list)
    for work in sorted(works, key=lambda work: work["title"].casefold()):
        alike[_author_and_year(work)].append(work)
    for group in (group for group in alike.values() if len(group) > 1):
        for work, letter in zip(group, string.ascii_lowercase, strict=False):
            work["year"] = work.get("year", "n.d.-") + letter


def _author_and_year(work: Mapping[str, str]) -> str:
    first, *others = (name.split(",")[0] for name in work["author"].split(" and "))
    authors = f"{first} et al." if len(others) > 1 or "others" in others else " and ".join([first, *others])
    return f"{authors}, {work.get('year', 'n.d.')}"


def _reference(work: Mapping[str, str]) -> str:
    authors = work["author"].replace(" and others", ", et al.").replace(" and ", ", ")
    year = f" ({work['year']})" if "year" in work else ""
    place = ", ".join(work[name] for name in ("journal", "booktitle", "volume", "pages") if name in work)
    link = f"https://doi.org/{work['doi']}" if "doi" in work else work.get("url", "")
    parts = (authors + year, work["title"], place)
    return ("".join(f"{part.removesuffix('.')}. " for part in parts if part) + link).strip()


def with_citations(credit: str) -> str:
    """A model's or norms' own credit, with a citation for each DOI or address in the bibliography."""
    for key, entry in _bibliography().items():
        if link := re.search(r"(?:doi = \{|url = \{https://)(.+)\}", entry):
            credit = credit.replace(f"(doi:{link[1]})", f"[@{key}]")
            credit = re.sub(rf"{re.escape(link[1])}(?![\w/])", rf"\g<0> [@{key}]", credit)
    return credit


@cache
def _bibliography() -> dict[str, str]:
    text = (DATA_DIR / "references.bib").read_text(encoding="utf-8")
    found = re.finditer(r"^@\w+\{(\w+),.*?^\}", text, re.DOTALL | re.MULTILINE)
    return {entry[1]: entry[0] for entry in found}
