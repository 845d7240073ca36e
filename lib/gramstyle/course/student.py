"""The student edition of the notebooks, and the instructor's edition as an nbgrader course."""

import re

import nbformat
from nbformat import NotebookNode

from gramstyle.files import NOTEBOOKS, PathLike
from gramstyle.files.outputs import OutputDirectory

_SOLUTION = re.compile(r"^( *)### BEGIN SOLUTION\n.*?### END SOLUTION", re.DOTALL | re.MULTILINE)
_HIDDEN_TESTS = re.compile(r"\s*### BEGIN HIDDEN TESTS\n.*?### END HIDDEN TESTS", re.DOTALL)
_NBGRADER_CONFIG = """\
c = get_config()  # noqa: F821
c.CourseDirectory.course_id = "gramstyle"
c.Execute.timeout = 1800
"""


def remove_hidden_tests(source: str) -> str:
    """Return a cell's source without the lines that nbgrader hides from students."""
    return _HIDDEN_TESTS.sub("", source)


def remove_solutions(notebook: NotebookNode) -> None:
    """Remove the solutions, answer keys, hidden tests and outputs from `notebook`, in place.

    The placeholders are nbgrader's and its metadata stays, so nbgrader can grade the result.
    """
    for cell in notebook.cells:
        if cell.cell_type == "code":
            source = _SOLUTION.sub(
                r"\1# YOUR CODE HERE\n\1raise NotImplementedError()", cell.source
            )
            cell.update(source=remove_hidden_tests(source), outputs=[], execution_count=None)
        elif cell.metadata.get("nbgrader", {}).get("solution"):
            cell.source = "YOUR ANSWER HERE"


def write_student_edition(out: PathLike, nbgrader: bool = False, overwrite: bool = False) -> None:
    """Write the notebooks without their solutions.

    Args:
        out: The output directory.
        nbgrader: Write an nbgrader course directory instead. Each notebook that has exercises is
            an assignment in `source/`, named by its number, and keeps its solutions.
        overwrite: Replace existing files, and any answers in them.

    Raises:
        InputError: A file in `out` would be replaced that is not an unchanged copy written by this
            function, so it may hold someone's answers. Nothing is written.
    """
    files = {"nbgrader_config.py": _NBGRADER_CONFIG} if nbgrader else {}
    for path in sorted(NOTEBOOKS.glob("*.ipynb")):
        notebook = nbformat.read(path, 4)
        if not nbgrader:
            remove_solutions(notebook)
            files[path.name] = nbformat.writes(notebook) + "\n"
        elif any("nbgrader" in cell.metadata for cell in notebook.cells):
            files[f"source/{path.name[:2]}/{path.name}"] = nbformat.writes(notebook) + "\n"
    with OutputDirectory(out, overwrite=overwrite) as directory:
        directory.check(*files)
        for name, text in files.items():
            directory.write_text(name, text)
