"""The names that docs/architecture.md and docs/api.rst refer to exist."""

import re
from pathlib import Path
from pkgutil import iter_modules, resolve_name

import gramstyle

DOCS = Path(__file__).parents[1] / "docs"
MODULES = {module.name for module in iter_modules(gramstyle.__path__)} - {"__main__"}


def test_the_architecture_page_names_every_module_and_only_existing_code():
    names = re.findall(r"`(?:gramstyle\.)?([\w.]+)`", (DOCS / "architecture.md").read_text())
    assert set(names) >= MODULES
    for name in names:
        if name.split(".")[0] in MODULES:
            assert resolve_name(f"gramstyle.{name}") is not None


def test_every_entry_of_the_api_page_has_a_docstring():
    names = re.findall(r":: (gramstyle[\w.]+)", (DOCS / "api.rst").read_text())
    assert names and all(resolve_name(name).__doc__ for name in names)
