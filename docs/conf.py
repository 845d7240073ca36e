"""Sphinx settings for `make site`, which builds from the repository's root."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent / "_extensions"))

project = html_title = "gramstyle"
author = "The gramstyle authors"
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "notebook_pages",
    "svg_math",
]
root_doc = "README"
include_patterns = [
    "README.md",
    "CHANGELOG.md",
    "data/*.md",
    "docs/*.md",
    "docs/*.rst",
    "figures/*.md",
    "notebooks/*.ipynb",
]
nb_execution_mode = "off"
nb_merge_streams = True
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
html_theme = "sphinx_book_theme"
html_theme_options = {"navbar_persistent": []}  # The sidebar already has a search box.
html_math_renderer = "svg"
html_show_copyright = False
html_extra_path = ["index.html"]
html_static_path = ["_static"]
html_css_files = ["gramstyle.css"]
html_js_files = ["tables.js"]

TABLE_OF_CONTENTS = {
    "Notebooks": "notebooks/*",
    "Results": "figures/*",
    "Manual": "docs/*\nCHANGELOG\ndata/CREDITS",
}


def add_table_of_contents(app, name, source):
    """Append the toctrees here, so that the README stays plain Markdown for GitHub."""
    if name == root_doc:
        for caption, pages in TABLE_OF_CONTENTS.items():
            source[0] += f"\n```{{toctree}}\n:caption: {caption}\n:glob:\n:hidden:\n{pages}\n```\n"


def setup(app):
    """Register the handler above."""
    app.connect("source-read", add_table_of_contents)
