import re
from pathlib import Path

import nbformat
import pytest
import torch

from gramstyle import InputError
from gramstyle.course.exercises import check
from gramstyle.course.student import write_student_edition
from gramstyle.files import NOTEBOOKS

RELEASE_FIXTURES = Path(__file__).parent / "fixtures" / "student-0.3.0"
SOLUTION = re.compile(r"### BEGIN SOLUTION\n(.*?)### END SOLUTION", re.DOTALL)
NOTEBOOK_PATHS = sorted(NOTEBOOKS.glob("*.ipynb"))


@pytest.fixture(scope="module")
def student_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("student")
    write_student_edition(directory)
    return directory


def normalize_whitespace(text):
    return " ".join(text.split())


@pytest.mark.parametrize("path", NOTEBOOK_PATHS, ids=lambda path: path.stem)
def test_the_student_edition_contains_no_solution(path, student_directory):
    secrets = ["SOLUTION", "HIDDEN TESTS"]
    for cell in nbformat.read(path, 4).cells:
        secrets += SOLUTION.findall(cell.source)
        if cell.cell_type == "markdown" and "nbgrader" in cell.metadata:
            secrets.append(cell.source)
    cells = [
        cell
        for student_path in student_directory.glob("*.ipynb")
        for cell in nbformat.read(student_path, 4).cells
    ]
    text = normalize_whitespace(" ".join(cell.source for cell in cells))
    assert not [secret for secret in secrets if normalize_whitespace(secret) in text]
    assert not any(cell.get("outputs") for cell in cells)


def test_a_students_answers_are_never_replaced(tmp_path):
    write_student_edition(tmp_path)
    (tmp_path / NOTEBOOK_PATHS[0].name).unlink()
    (tmp_path / NOTEBOOK_PATHS[3].name).write_text("my answers")
    with pytest.raises(InputError, match=f"{NOTEBOOK_PATHS[3].name}: was changed"):
        write_student_edition(tmp_path)
    assert (tmp_path / NOTEBOOK_PATHS[3].name).read_text() == "my answers"
    assert not (tmp_path / NOTEBOOK_PATHS[0].name).exists()


def test_the_imports_of_release_0_3_0_still_work():
    namespace = {}
    exec((RELEASE_FIXTURES / "imports.txt").read_text(), namespace)
    assert namespace["check"] is check


def test_the_answers_that_release_0_3_0_accepted_still_pass(capsys):
    exec((RELEASE_FIXTURES / "answers.txt").read_text(), {"torch": torch, "check": check})
    assert capsys.readouterr().out == "Correct.\n" * 11


def test_a_student_notebook_of_release_0_3_0_starts_and_checks_its_exercise(monkeypatch, capsys):
    monkeypatch.setenv("GRAMSTYLE_PROFILE", "smoke")
    cells = nbformat.read(RELEASE_FIXTURES / "03-correlation-matrices.ipynb", 4).cells
    answer = "return torch.stack([first, second]).corrcoef()[0, 1]"
    exercise = cells[-1].source.replace("raise NotImplementedError()", answer)
    with torch.enable_grad():  # Restores the mode, which the notebook changes.
        exec("\n".join([cells[0].source, cells[1].source, exercise]), {})
    assert capsys.readouterr().out.endswith("Correct.\n")
