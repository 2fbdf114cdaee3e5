"""Writing a self-contained HTML page from one of the templates, and the methods text as a part of one."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from adflow import __version__
from adflow.bids.methods import CITATION, methods_text, passages, references
from adflow.bids.names import Scan
from adflow.data.regions import measure_name
from adflow.files import write_text
from adflow.study.measures import MEASURES

NO_VALUE = "–"
_CHECKS = {
    "noise_percent": "noise, %",
    "gm_wm_cnr": "contrast to noise",
    "template_correlation": "likeness to template",
    "mtl_correlation": "likeness of temporal lobe",
}
"""Short words for the columns of quality measures whose names do not say them."""


def write_page(path: Path, template: str, **content: Any) -> Path:
    """All of ``content`` is escaped, so that users' text stays text."""
    return write_text(path, _environment().get_template(template).render(version=__version__, **content))


def methods_html(out_dir: Path, scans: Iterable[Scan]) -> tuple[Markup, list[str]]:
    """The methods that these scans' results record, with numbered citations, and the references in order."""
    text, cited = numbered(methods_text(passages(out_dir, scans)))
    return markdown(text), cited


def numbered(text: str) -> tuple[str, list[str]]:
    """The text with numbers for its citations, and the references in order."""
    entries = references(text)
    numbers = {key: str(number) for number, key in enumerate(entries, 1)}
    with_numbers = CITATION.sub(lambda found: numbers.get(found[1], found[0]), text)
    return with_numbers, [_reference(entry) for entry in entries.values()]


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
    year = f" ({fields['year']})" if "year" in fields else ""
    link = f"doi:{fields['doi']}" if "doi" in fields else fields.get("url", "").removeprefix("https://")
    parts = (authors + year, fields.get("title"), fields.get("journal") or fields.get("booktitle"))
    return "".join(f"{part.removesuffix('.')}. " for part in parts if part) + link


def plain(name: str) -> str:
    """A measure in a reader's words, from its name, its column or its region's name in the atlas."""
    measure = MEASURES.get(measure_name(name).removesuffix("_ml"))
    words = measure.words if measure else _CHECKS.get(name, name.replace("_", " "))
    return words[:1].upper() + words[1:]


def _number(value: float | None, style: str = ".3g") -> str:
    if value is None:
        return NO_VALUE
    return re.sub(r"^[-+](?=[0.]+$)", "", format(value, style)).replace("-", "−")  # Zero has no sign.


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["number"] = _number
    environment.filters["plain"] = plain
    return environment
