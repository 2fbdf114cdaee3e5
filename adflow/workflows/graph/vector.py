"""One drawing as SVG and as PDF. Lengths are in points, from the top left corner.

Loading matplotlib for this would add a second to every run, and clusters seldom have Graphviz.
"""

import itertools
from dataclasses import dataclass
from html import escape
from typing import Literal

from PIL import ImageFont

from adflow.data import DATA_DIR

Point = tuple[float, float]
Style = Literal["plain", "bold", "italic"]

_FONTS = {"plain": "Arimo-Regular", "bold": "Arimo-Bold", "italic": "Arimo-Italic"}
_SVG_FONTS = {"plain": "", "bold": ' font-weight="bold"', "italic": ' font-style="italic"'}
_LINE_WIDTH = 0.6
_ENCODING, _CODES = "cp1252", range(32, 256)
_EM = 2048
"""The fonts' own units. At this size, no width is rounded."""


@dataclass(frozen=True)
class Shape:
    start: Point
    segments: list[tuple[Point, ...]]
    """A line is its end. A curve is two control points and its end."""
    colour: str
    fill: str | None = None


@dataclass(frozen=True)
class Text:
    start: Point
    words: str
    size: float
    style: Style
    colour: str


@dataclass(frozen=True)
class Drawing:
    width: int
    height: int
    shapes: list[Shape]
    texts: list[Text]


def to_svg(drawing: Drawing) -> str:
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{drawing.width}pt" height="{drawing.height}pt" '
        f'viewBox="0 0 {drawing.width} {drawing.height}" font-family="Helvetica, Arial, sans-serif">',
        '<rect width="100%" height="100%" fill="#ffffff"/>',
    ]
    for shape in drawing.shapes:
        path = "".join(f"{'L' if len(part) == 1 else 'C'}{_numbers(*part)}" for part in shape.segments)
        lines.append(
            f'<path d="M{_numbers(shape.start)}{path}{"Z" if shape.fill else ""}" '
            f'fill="{shape.fill or "none"}" stroke="{shape.colour}" stroke-width="{_LINE_WIDTH}"/>'
        )
    lines += [
        f'<text x="{text.start[0]:.1f}" y="{text.start[1]:.1f}" font-size="{text.size}" fill="{text.colour}"'
        f"{_SVG_FONTS[text.style]}>{escape(text.words)}</text>"
        for text in drawing.texts
    ]
    return "\n".join([*lines, "</svg>", ""])


def to_pdf(drawing: Drawing) -> str:
    """It is all ASCII. Its fonts are embedded, and show ``?`` for other alphabets."""
    numbers = dict(zip(_FONTS, itertools.count(5, 3)))
    fonts = " ".join(f"/{style} {number} 0 R" for style, number in numbers.items())
    objects = (
        "<</Type /Catalog /Pages 2 0 R>>",
        "<</Type /Pages /Kids [3 0 R] /Count 1>>",
        f"<</Type /Page /Parent 2 0 R /MediaBox [0 0 {drawing.width} {drawing.height}] /Contents 4 0 R "
        f"/Resources <</Font <<{fonts}>>>>>>",
        _pdf_stream(_pdf_commands(drawing)),
        *(part for style, number in numbers.items() for part in _pdf_font(_FONTS[style], number)),
    )
    body, index = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        index += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    trailer = f"trailer\n<</Size {len(objects) + 1} /Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF\n"
    return body + index + trailer


def _pdf_font(name: str, number: int) -> tuple[str, str, str]:
    """The objects from ``number`` on: the font, its descriptor and its file."""
    file = DATA_DIR / "fonts" / f"{name}.ttf"
    font, content = ImageFont.truetype(file, _EM, layout_engine=ImageFont.Layout.BASIC), file.read_bytes()
    letters = bytes(_CODES).decode(_ENCODING, "replace")
    widths = " ".join(f"{1000 * font.getlength(letter) / _EM:.0f}" for letter in letters)
    flags, angle = (96, -12) if name.endswith("Italic") else (32, 0)
    return (
        f"<</Type /Font /Subtype /TrueType /BaseFont /{name} /Encoding /WinAnsiEncoding "
        f"/FirstChar {_CODES[0]} /LastChar {_CODES[-1]} /FontDescriptor {number + 1} 0 R "
        f"/Widths [{widths}]>>",
        f"<</Type /FontDescriptor /FontName /{name} /Flags {flags} /ItalicAngle {angle} /Ascent 905 "
        f"/Descent -212 /CapHeight 688 /StemV 80 /FontBBox [0 0 0 0] /FontFile2 {number + 2} 0 R>>",
        _pdf_stream(content.hex("\n", -40) + ">", f" /Length1 {len(content)} /Filter /ASCIIHexDecode"),
    )


def _pdf_stream(content: str, entries: str = "") -> str:
    return f"<</Length {len(content)}{entries}>>\nstream\n{content}\nendstream"


def _pdf_commands(drawing: Drawing) -> str:
    lines = [f"1 0 0 -1 0 {drawing.height} cm {_LINE_WIDTH} w"]
    for shape in drawing.shapes:
        path = " ".join(f"{_numbers(*part)} {'l' if len(part) == 1 else 'c'}" for part in shape.segments)
        fill, paint = (f"{_rgb(shape.fill)} rg ", "b") if shape.fill else ("", "S")
        lines.append(f"{_rgb(shape.colour)} RG {fill}{_numbers(shape.start)} m {path} {paint}")
    lines += [
        f"BT {_rgb(text.colour)} rg /{text.style} {text.size} Tf 1 0 0 -1 {_numbers(text.start)} Tm "
        f"<{text.words.encode(_ENCODING, 'replace').hex()}> Tj ET"
        for text in drawing.texts
    ]
    return "\n".join(lines)


def _numbers(*points: Point) -> str:
    return " ".join(f"{value:.1f}" for point in points for value in point)


def _rgb(colour: str) -> str:
    return " ".join(f"{level / 255:.3f}" for level in bytes.fromhex(colour[1:]))
