"""Writing a self-contained HTML page from one of the templates."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from adflow import __version__
from adflow.files import write_text

NO_VALUE = "–"


def write_page(path: Path, template: str, **content: Any) -> Path:
    """All of ``content`` is escaped, so that users' text stays text."""
    return write_text(path, _environment().get_template(template).render(version=__version__, **content))


def _number(value: float | None, style: str = ".3g") -> str:
    return NO_VALUE if value is None else format(value, style).replace("-", "−")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["number"] = _number
    return environment
