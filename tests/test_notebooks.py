import os
import re
import subprocess
import sys

import nbformat
import pytest
from nbgrader.nbgraderformat import MetadataValidator

from gramstyle.course.parameters import COMMON_PARAMETERS
from gramstyle.course.runner import get_declared_parameters
from gramstyle.course.setup_cell import format_setup_cell
from gramstyle.files import NOTEBOOKS

NOTEBOOK_PATHS = sorted(NOTEBOOKS.glob("*.ipynb"))
# `name = value  # try other_value`, with an optional explanation before or after a semicolon.
INVITATION = re.compile(r"^(\s*[\w, ]+ = ).*?  # (?:.*; )?try ([^;\n]+).*$", re.MULTILINE)
for_each_notebook = pytest.mark.parametrize("path", NOTEBOOK_PATHS, ids=lambda path: path.stem)


def read_code_cells(path):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


@for_each_notebook
def test_structure(path):
    notebook = nbformat.read(path, 4)
    setup, parameters, imports, *_ = read_code_cells(path)
    assert setup.metadata.tags == ["setup"]
    assert setup.source == format_setup_cell(), "run `make setup-cells`"
    assert parameters.metadata.tags == ["parameters"]
    assert set(COMMON_PARAMETERS) <= set(get_declared_parameters(notebook))
    assert f'Notebook("{path.name[:2]}", profile, device, seed, figures)' in imports.source
    assert notebook.metadata.kernelspec.name == "python3"
    assert path.stat().st_size <= 900_000


@for_each_notebook
def test_each_exercise_has_points_and_hidden_tests(path):
    MetadataValidator().validate_nb(nbformat.read(path, 4))
    cells = read_code_cells(path)
    for index, cell in enumerate(cells):
        if "BEGIN SOLUTION" in cell.source:
            assert cell.metadata.nbgrader.solution
            assert cells[index + 1].metadata.nbgrader.points > 0
            assert "BEGIN HIDDEN TESTS" in cells[index + 1].source


@for_each_notebook
def test_runs_again_in_one_kernel_with_changed_values(path, tmp_path):
    notebook = nbformat.read(path, 4)
    changed_cells = read_code_cells(path)
    for cell in changed_cells:
        cell.update(id=f"{cell.id}-changed", source=INVITATION.sub(r"\1\2", cell.source))
    notebook.cells += changed_cells
    nbformat.write(notebook, tmp_path / path.name)
    command = [sys.executable, "-m", "pytest", "--nbval-lax", "--nbval-current-env", "-x", "-q"]
    process = subprocess.run(
        [*command, "-p", "no:hypothesispytest", path.name],
        cwd=tmp_path,
        env=os.environ | {"GRAMSTYLE_PROFILE": "smoke"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout


def test_plain_papermill_refuses_a_mistyped_parameter(tmp_path):
    command = [sys.executable, "-m", "papermill", NOTEBOOK_PATHS[0], tmp_path / "executed.ipynb"]
    command += ["-p", "profile", "smoke", "-p", "sede", "1"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1
    assert "unknown parameter 'sede'" in process.stderr
