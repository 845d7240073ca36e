"""The first code cell of every notebook, which installs gramstyle on Colab.

Set `REPOSITORY_URL`, then run `make setup-cells` to write it into the notebooks.
"""

import nbformat

from gramstyle.files import NOTEBOOKS

REPOSITORY_URL = ""

_TEMPLATE = """\
# Installs gramstyle where it is missing, such as on Colab, keeping the NumPy that is loaded.
from importlib.metadata import version
from importlib.util import find_spec

if find_spec("gramstyle") is None:
    repository_url = "{repository_url}"
    assert repository_url, "Set repository_url to the address of gramstyle's git repository."
    numpy_version = version("numpy")
    %pip install --quiet git+{{repository_url}} numpy=={{numpy_version}}"""


def format_setup_cell(repository_url: str = REPOSITORY_URL) -> str:
    """Return the source of the setup cell for a repository that `git clone` accepts."""
    return _TEMPLATE.format(repository_url=repository_url)


def update_setup_cells() -> None:
    """Rewrite the cell tagged `setup` in each bundled notebook."""
    for path in NOTEBOOKS.glob("*.ipynb"):
        notebook = nbformat.read(path, 4)
        for cell in notebook.cells:
            if "setup" in cell.metadata.get("tags", ()):
                cell.source = format_setup_cell()
        nbformat.write(notebook, path)


if __name__ == "__main__":
    update_setup_cells()
