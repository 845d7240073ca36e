"""Loads the functions that a notebook defines, without running the rest of its cells."""

import ast

import nbformat

from gramstyle.files import NOTEBOOKS

DEFINITION_TYPES = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)


def load_definitions(number):
    (path,) = NOTEBOOKS.glob(f"{number}-*.ipynb")
    namespace = {}
    for cell in nbformat.read(path, 4).cells:
        if cell.cell_type == "code" and "setup" not in cell.metadata.get("tags", ()):
            body = [node for node in ast.parse(cell.source).body if type(node) in DEFINITION_TYPES]
            exec(compile(ast.Module(body, []), path.name, "exec"), namespace)
    return namespace
