"""Prepares the notebooks for reading: folded solutions, and numbered figures with anchors."""

import json
import re

import nbformat
from docutils import nodes
from nbformat.v4 import new_code_cell, new_markdown_cell

from gramstyle.course.labels import CAPTION_METADATA_KEY, escape_markdown, get_label
from gramstyle.course.student import remove_hidden_tests

NOTEBOOK_LINK = re.compile(r"\]\(\.\./notebooks/[\w-]+\.ipynb#(?=\w)")


def fold_cell(cell, subject):
    """Hide a cell's source behind a button that names `subject`."""
    if cell.cell_type == "markdown":
        cell.source = f"<details><summary>Show {subject}</summary>\n\n{cell.source}\n\n</details>"
    else:
        cell.metadata.tags = ["hide-input"]
        prompts = {"code_prompt_show": f"Show {subject}", "code_prompt_hide": f"Hide {subject}"}
        cell.metadata.mystnb = prompts


def format_index(label):
    """Return index entries for an output's numbers, which the full-text search would ignore."""
    reference = label.paper_reference
    spellings = {reference.replace("Fig.", word) for word in ("Fig.", "Fig", "Figure")}
    entries = sorted({f"{label.kind} {label.number}", *spellings} - {""})
    return "```{index} " + ", ".join(f"!{entry}" for entry in entries) + "\n```\n"


def format_output(output, label):
    """Return the MyST Markdown for a labeled figure, table or claim."""
    caption = f"[**{label.heading}.**](#{label.anchor}) {escape_markdown(label.caption)}"
    if label.kind == "Figure":
        alt = json.dumps(label.alt, ensure_ascii=False)
        body = f"```{{figure}} /figures/{label.file}\n:alt: {alt}\n\n{caption}\n```"
    elif label.kind == "Table":
        table = output.data["text/html"].removeprefix(label.format_caption())
        body = f'{caption}\n\n```{{raw}} html\n<div class="output-table">{table}</div>\n```'
    else:
        body = output.data["text/markdown"].replace(f'<span id="{label.anchor}"></span>', "")
    return f"{format_index(label)}\n({label.anchor})=\n{body}"


def split_outputs(cell):
    """Return `cell` followed by a Markdown cell per labeled output, keeping the outputs' order."""
    cells, outputs, cell.outputs = [cell], cell.outputs, []
    for output in outputs:
        label = get_label(output)
        if label and (label.kind != "Figure" or label.file):
            cells.append(new_markdown_cell(format_output(output, label)))
        elif cells[-1].cell_type == "code":
            cells[-1].outputs.append(output)
        elif CAPTION_METADATA_KEY not in output.get("metadata", {}):
            # MyST-NB drops a cell without source.
            cells.append(
                new_code_cell("...", outputs=[output], metadata={"tags": ["remove-input"]})
            )
    return cells


def prepare_notebook(text):
    """Return the JSON of a notebook as the site shows it."""
    notebook = nbformat.reads(text, 4)
    cells = []
    for cell in notebook.cells:
        if cell.metadata.get("nbgrader", {}).get("solution"):
            fold_cell(cell, "the solution" if cell.cell_type == "code" else "the answer")
        elif "setup" in cell.metadata.get("tags", ()):
            fold_cell(cell, "the setup for Colab")
        if (visible_source := remove_hidden_tests(cell.source)) != cell.source:
            cell.update(source=visible_source, outputs=[])  # Hidden tests print too.
        cells += split_outputs(cell) if cell.cell_type == "code" else [cell]
    notebook.cells = cells
    return nbformat.writes(notebook)


def prepare_source(app, name, source):
    """Prepare a notebook, or make a page's links to outputs refer to their site-wide labels."""
    if name.startswith("notebooks/"):
        source[0] = prepare_notebook(source[0])
    else:
        source[0] = NOTEBOOK_LINK.sub("](#", source[0])


def prepare_images(app, doctree):
    """Link each image to its full size, as Sphinx does for a width, and exempt it from dimming."""
    for image in doctree.findall(nodes.image):
        image["width"] = "100%"
        image["classes"].append("dark-light")


def setup(app):
    """Register the handlers above."""
    app.connect("source-read", prepare_source)
    app.connect("doctree-read", prepare_images)
    return {"parallel_read_safe": True}
