"""Runs the examples of the manual, and those that release 0.3.0 documented."""

import os
import pkgutil
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gramstyle import cli
from gramstyle.cli.option_flags import join_boolean_values
from gramstyle.files import NOTEBOOKS, ROOT
from gramstyle.methods import METHODS, format_options_table

RELEASED_PAGE = Path(__file__).parent / "fixtures" / "documented-0.3.0.md"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), RELEASED_PAGE]


def read_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def list_distinct_blocks(language):
    ids = {
        code: f"{page.stem}-{index}"
        for page in PAGES
        for index, code in enumerate(read_blocks(page, language))
    }
    return [pytest.param(code, id=block_id) for code, block_id in ids.items()]


def parse_commands(code):
    """Return the arguments of each line that runs `gramstyle` or `-m gramstyle`."""
    code = re.sub(r" > .*", "", code.replace("\\\n", ""))  # drops redirections
    lines = (shlex.split(line, comments=True) for line in code.splitlines())
    return [
        words[words.index("gramstyle") + 1 :]
        for words in lines
        if "gramstyle" in words[:-1] and "install" not in words
    ]


@pytest.fixture
def example_files(tmp_path, monkeypatch, photo, painting, other_painting):
    """Create the files that the examples name, and return their paths."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRAMSTYLE_PROFILE", "smoke")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    shutil.copytree(NOTEBOOKS, "notebooks")
    for directory in "holiday", "paintings":
        Path(directory).mkdir()
    images = {"photo.jpg": photo, "holiday/1.jpg": photo, "painting.jpg": painting}
    images |= {"print.jpg": other_painting, "paintings/1.jpg": painting}
    images |= dict.fromkeys(["a.png", "b.png"], Image.fromarray(np.tri(20, dtype=np.uint8) * 255))
    for name, image in images.items():
        image.save(name)
    built_in_names = set(METHODS)
    yield set(tmp_path.rglob("*"))
    for name in METHODS.keys() - built_in_names:
        del METHODS[name]


@pytest.mark.parametrize("code", list_distinct_blocks("python"))
def test_python_example_runs(code, example_files):
    exec(code, {"__name__": "example"})


@pytest.mark.parametrize("code", list_distinct_blocks("sh"))
def test_shell_example_runs_and_writes_files(code, example_files, tmp_path):
    if code.startswith("gramstyle"):
        for arguments in parse_commands(code):
            assert cli.main(arguments) == 0
    else:
        subprocess.run(["bash", "-e", "-c", code], check=True)
    if "sweep-" in code:
        assert len(list(tmp_path.glob("sweep-*/*--*.png"))) == 2
    assert set(tmp_path.rglob("*")) - example_files


@pytest.mark.parametrize(
    "code", [block for block in list_distinct_blocks("console") if parse_commands(*block.values)]
)
def test_slow_example_has_valid_arguments(code):
    for arguments in parse_commands(code):
        command, _, _ = cli.build_app().parse_args(join_boolean_values(arguments))
        assert command.__name__ == f"run_{arguments[0]}"


@pytest.mark.parametrize("name", read_blocks(RELEASED_PAGE, "text")[0].split())
def test_released_api_name_is_importable_and_documented(name):
    assert pkgutil.resolve_name(name).__doc__


def test_options_page_matches_the_declarations():
    page = (ROOT / "docs" / "options.md").read_text("utf-8")
    assert page[page.index("| Option |") :].strip() == format_options_table()


def test_methods_table_matches_the_registry():
    page = (ROOT / "docs" / "using.md").read_text("utf-8")
    rows = re.findall(r"^\| `(.+?)` \|.*\| (.+) \| (.+) MP \|$", page, re.MULTILINE)
    assert {name: (mixing, float(limit)) for name, mixing, limit in rows} == {
        name: (", ".join(method.mixing) or "no", method.max_pixels / 1e6)
        for name, method in METHODS.items()
    }


def test_wheel_works_outside_the_checkout(tmp_path, example_files):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed")
    code = """
from gramstyle import cli, files
assert "installed" in files.ROOT.parts
assert cli.main("stylize photo.jpg painting.jpg -o out.png".split()) == 0
assert cli.main("reproduce --profile smoke --only 00".split()) == 0
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "installed")}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert list((tmp_path / "figures-smoke" / "beyond").glob("tour.*"))
