"""Runs the sweep and compiles the LaTeX document exactly as docs/evaluating.md prints them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from gramstyle.files import NOTEBOOKS, ROOT

LABELS = ["histogram(bin_count=4)", "adain", "histogram(bin_count=256)"]


def read_code_block(language):
    page = (ROOT / "docs" / "evaluating.md").read_text("utf-8")
    (code,) = re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)
    return code


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sweep")
    shutil.copytree(NOTEBOOKS, directory / "notebooks")
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"GRAMSTYLE_PROFILE": "smoke", "PATH": search_path}
    command = ["bash", "-e", "-c", read_code_block("bash")]
    subprocess.run(command, cwd=directory, env=environment, check=True)
    return directory


def test_sweep_ends_in_one_table_and_one_plot(working_directory):
    summary = pd.read_csv(working_directory / "sweep" / "summary.csv", index_col="method")
    assert list(summary.index) == LABELS
    assert summary.notna().all(axis=None)
    assert summary["ssim_mean"].nunique() == 3
    assert Image.open(working_directory / "sweep" / "summary.png").format == "PNG"
    assert len(pd.read_csv(working_directory / "sweep" / "scores.csv")) == 6


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_documented_paper_compiles(working_directory):
    (working_directory / "paper.tex").write_text(read_code_block("latex"))
    command = ["pdflatex", "-halt-on-error", "paper"]
    subprocess.run(command, cwd=working_directory, check=True, input=b"")
    assert (working_directory / "paper.pdf").read_bytes().startswith(b"%PDF")
