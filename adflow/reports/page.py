"""Writing a self-contained HTML page from one of the templates, and the methods text as a part of one."""

import re
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from adflow import __version__
from adflow.bids.methods import methods_text, passages, resolved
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


def methods_html(
    folders: Sequence[Path], scans: Collection[Scan], quality: str = ""
) -> tuple[Markup, list[str]]:
    """The methods that these scans' results record, with their citations resolved, and the references."""
    return _as_html(methods_text(passages(folders, scans), quality))


def write_citation(path: Path, text: str) -> Path:
    """A methods text as a page from which to paste."""
    methods, references = _as_html(text)
    return write_page(path, "citation.html", methods=methods, references=references)


def _as_html(text: str) -> tuple[Markup, list[str]]:
    cited, references = resolved(text)
    lower = re.sub(r"^## ", "### ", cited, flags=re.MULTILINE)
    return Markup(MarkdownIt("zero").enable(["heading", "emphasis", "backticks"]).render(lower)), references


def markdown(text: str) -> Markup:
    """Paragraphs, emphasis, code and links. HTML stays text, and no image is fetched."""
    return Markup(MarkdownIt("zero").enable(["emphasis", "backticks", "link"]).render(text))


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
