"""Typesets equations as inline SVG when the site is built, so that reading needs no network."""

import html
import re
from xml.etree import ElementTree

import ziamath
from docutils import nodes

FONT_SIZE = 18
PIXELS_PER_EM = 16
TAG = re.compile(r"\\tag\{([^}]*)\}")
# ziamath prints the backslash of a sized brace, and of an underscore in text.
SUBSTITUTIONS = {
    r"\\[bB]igg?l?\\\{": r"\\left\\{",
    r"\\[bB]igg?r?\\\}": r"\\right\\}",
    r"(\\text\{[^}]*)\\_": r"\1_",
}


def render_svg(tex, inline):
    """Return an `svg` element that has the text's color and size, and `tex` as its label."""
    source = tex
    for pattern, replacement in SUBSTITUTIONS.items():
        source = re.sub(pattern, replacement, source)
    equation = ziamath.Latex(source, size=FONT_SIZE, color="currentColor", inline=inline)
    svg = equation.svgxml()
    _, top, width, height = map(float, svg.get("viewBox").split())
    style = f"width: {width / PIXELS_PER_EM:.3f}em"
    if inline:  # The baseline is at y = 0.
        style += f"; vertical-align: {-(top + height) / PIXELS_PER_EM:.3f}em"
    svg.attrib = {"viewBox": svg.get("viewBox"), "role": "img", "aria-label": tex, "style": style}
    return ElementTree.tostring(svg, encoding="unicode")


def visit_inline_math(translator, node):
    """Write a `$...$` equation."""
    translator.body.append(f'<span class="equation">{render_svg(node.astext(), True)}</span>')
    raise nodes.SkipNode


def visit_block_math(translator, node):
    """Write a `$$...$$` equation, with the number in its `\\tag` beside it."""
    svg = render_svg(TAG.sub("", node.astext()).strip(), False)
    number = "".join(f"<span>({html.escape(tag)})</span>" for tag in TAG.findall(node.astext()))
    translator.body.append(f'<div class="equation"><div>{svg}</div>{number}</div>')
    raise nodes.SkipNode


def setup(app):
    """Register the renderer "svg"."""
    ziamath.config.svg2 = False  # Paths instead of symbols, whose ids would repeat in a page.
    ziamath.config.precision = 2
    app.add_html_math_renderer("svg", (visit_inline_math, None), (visit_block_math, None))
    return {"parallel_read_safe": True}
