import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
from nbgrader.api import Gradebook

from gramstyle.course.student import write_student_edition

ASSIGNMENT = "03"
SOLUTION = re.compile(r"### BEGIN SOLUTION\n.*?### END SOLUTION", re.DOTALL)


def run_nbgrader(course_directory, *arguments):
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(
        [sys.executable, "-m", "nbgrader", *arguments],
        cwd=course_directory,
        env=os.environ | {"GRAMSTYLE_PROFILE": "smoke", "PATH": search_path},
        check=True,
    )


def test_nbgrader_grades_a_right_a_wrong_and_a_blank_submission(tmp_path):
    course_directory = tmp_path / "course"
    write_student_edition(course_directory, nbgrader=True)
    write_student_edition(tmp_path / "student")
    run_nbgrader(course_directory, "generate_assignment", ASSIGNMENT)
    (source_path,) = (course_directory / "source" / ASSIGNMENT).glob("*.ipynb")
    source_cells = nbformat.read(source_path, 4).cells
    blank_path = tmp_path / "student" / source_path.name
    released = nbformat.read(course_directory / "release" / ASSIGNMENT / source_path.name, 4)
    assert [cell.source.strip() for cell in released.cells] == [
        cell.source.strip() for cell in nbformat.read(blank_path, 4).cells
    ]

    answers = {
        "right": lambda source: source,
        "wrong": lambda source: SOLUTION.sub("return 0.123", source),
        "blank": None,
    }
    for student, write_answer in answers.items():
        notebook = nbformat.read(blank_path, 4)
        for cell, source_cell in zip(notebook.cells, source_cells, strict=True):
            if write_answer and cell.metadata.get("nbgrader", {}).get("solution"):
                cell.source = write_answer(source_cell.source)
        submission_directory = course_directory / "submitted" / student / ASSIGNMENT
        submission_directory.mkdir(parents=True)
        nbformat.write(notebook, submission_directory / source_path.name)
    run_nbgrader(course_directory, "autograde", ASSIGNMENT)

    with Gradebook(f"sqlite:///{course_directory / 'gradebook.db'}", "gramstyle") as gradebook:
        right, wrong, blank = (gradebook.find_submission(ASSIGNMENT, name) for name in answers)
        assert right.code_score == right.max_code_score > 0
        assert right.max_written_score > 0 and right.needs_manual_grade
        assert wrong.code_score == 0
        assert blank.score == 0 and not blank.needs_manual_grade
