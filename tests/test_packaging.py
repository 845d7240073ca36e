import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

import nbformat
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gramstyle.files import NOTEBOOKS, ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def parse_requirements(lines):
    return {canonicalize_name(item.name): item.specifier for item in map(Requirement, lines)}


DEPENDENCIES = parse_requirements(PROJECT["dependencies"])


def find_imported_modules(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_import_of_the_library_and_the_notebooks_is_declared():
    sources = [path.read_text(encoding="utf-8") for path in (ROOT / "lib").rglob("*.py")]
    for path in NOTEBOOKS.glob("*.ipynb"):
        cells = (cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")
        sources += [cell.source for cell in cells if "%pip" not in cell.source]
    modules = {module for source in sources for module in find_imported_modules(source)}
    distributions = packages_distributions()
    assert not [
        module
        for module in modules - sys.stdlib_module_names - {"gramstyle"}
        if not DEPENDENCIES.keys() & map(canonicalize_name, distributions[module])
    ]


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("ipython", "7.34.0"),
        ("ipywidgets", "7.7.1"),
        ("jupyter-client", "7.4.9"),
        ("torch", "2.11"),
    ],
)
def test_an_install_keeps_the_packages_of_an_older_kernel(name, version):
    assert version in DEPENDENCIES[name]
    assert not DEPENDENCIES.keys() & {"ipykernel", "jupyterlab"}


def test_the_constraints_pin_every_requirement():
    lines = (ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines()
    pins = parse_requirements(line for line in lines if not line.startswith("#"))
    extras = [line for lines in PROJECT["optional-dependencies"].values() for line in lines]
    for name, specifier in (DEPENDENCIES | parse_requirements(extras)).items():
        if name != "gramstyle":
            assert name in pins, "run `make constraints`"
            assert next(iter(pins[name])).version in specifier, "run `make constraints`"
