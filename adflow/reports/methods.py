"""The methods text of a run, and a model's notes, as HTML."""

import re
from pathlib import Path

from markdown_it import MarkdownIt
from markupsafe import Markup


def read_methods(out_dir: Path) -> tuple[Markup, list[str]]:
    """``logs/CITATION.md`` with numbered citations, and its references in that order."""
    text, bibliography = (
        file.read_text(encoding="utf-8") if file.exists() else ""
        for file in (out_dir / "logs" / "CITATION.md", out_dir / "logs" / "CITATION.bib")
    )
    entries = dict(re.findall(r"^@\w+\{(\w+),(.*?)^\}", bibliography, re.DOTALL | re.MULTILINE))
    numbers = {key: str(number) for number, key in enumerate(entries, 1)}
    numbered = re.sub(r"(?<=[\[ ])@(\w+)", lambda found: numbers.get(found[1], found[0]), text)
    return markdown(numbered), [_reference(entry) for entry in entries.values()]


def markdown(text: str) -> Markup:
    """Paragraphs, emphasis, code and links. HTML stays text, and no image is fetched."""
    return Markup(MarkdownIt("zero").enable(["emphasis", "backticks", "link"]).render(text))


def _reference(entry: str) -> str:
    fields = {
        name: re.sub(r"[{}]", "", value)
        for name, value in re.findall(r"(\w+) = \{((?:[^{}]|\{[^{}]*\})*)\}", entry)
    }
    first, *others = fields.get("author", "").split(" and ")
    authors = first.split(",")[0] + (" et al." if others else "")
    parts = (fields.get("title"), fields.get("journal") or fields.get("booktitle"))
    return f"{authors} ({fields.get('year', 'no date')}). " + "".join(f"{part}. " for part in parts if part)
