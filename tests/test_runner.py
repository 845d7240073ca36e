import json
import os
import signal
import subprocess
import sys
import time

import nbformat
import psutil
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from gramstyle import InputError
from gramstyle.course import runner
from gramstyle.course.parameters import convert_parameter, validate_injected_parameters
from gramstyle.files.outputs import OutputDirectory

PARAMETERS = (
    'profile = "auto"\ndevice = "auto"\nseed = 0\nfigures = ""\nword = "first"\nflag = True'
)
WRITE_FIGURE = """\
import os, sys
os.makedirs(figures + "/kim")
name = "kim/figure"
open(f"{figures}/{name}.txt", "w").write(f"{word} {flag} {sys.prefix}");"""


def write_notebook(path, *sources):
    cells = [new_code_cell(PARAMETERS, metadata={"tags": ["parameters"]})]
    cells += map(new_code_cell, sources)
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)


@pytest.fixture
def notebooks(tmp_path):
    # Papermill would read the braces as a parameter.
    directory = tmp_path / "{x}" / "notebooks"
    directory.mkdir(parents=True)
    write_notebook(directory / "00-good.ipynb", WRITE_FIGURE)
    return directory


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def reproduce(notebooks, out):
    return lambda **options: runner.reproduce("smoke", out=out, notebooks=notebooks, **options)


def test_the_kernel_is_this_python_and_other_settings_are_kept(reproduce, out, monkeypatch):
    decoy = out.parent / "jupyter" / "kernels" / "python3"
    decoy.mkdir(parents=True)
    (decoy / "kernel.json").write_text('{"argv": ["x"], "display_name": "x", "language": "python"}')
    monkeypatch.setenv("JUPYTER_PATH", str(decoy.parents[1]))
    reproduce(parameters={"flag": "false", "word": "2025_01"})
    assert (out / "kim/figure.txt").read_text() == f"2025_01 False {sys.prefix}"
    entry = json.loads((out / "manifest.json").read_text())["00-good"]
    assert entry["overrides"] == {"profile": "smoke", "flag": False, "word": "2025_01"}

    with pytest.raises(InputError, match=r"00-good run with other settings .*word='2025_01'"):
        reproduce()
    assert (out / "kim/figure.txt").read_text().startswith("2025_01")
    reproduce(overwrite=True)
    assert (out / "kim/figure.txt").read_text().startswith("first")


def test_a_failed_run_keeps_finished_notebooks_and_resumes(reproduce, notebooks, out, capsys):
    write_notebook(notebooks / "01-bad.ipynb", "x = 1", "x / 0")
    with pytest.raises(InputError, match=r"^01-bad.ipynb failed in code cell 3 \(x / 0\): ZeroDiv"):
        reproduce(jobs=2)
    modification_time = (out / "kim/figure.txt").stat().st_mtime_ns

    write_notebook(notebooks / "01-bad.ipynb", "x = 1")
    reproduce(jobs=2)
    assert "00-good: kept" in capsys.readouterr().out
    assert (out / "kim/figure.txt").stat().st_mtime_ns == modification_time
    assert list(json.loads((out / "manifest.json").read_text())) == ["00-good", "01-bad"]

    reproduce(only=["0"], jobs=2)
    assert (out / "kim/figure.txt").stat().st_mtime_ns != modification_time


def test_updating_stores_clean_outputs_and_removes_stale_figures(reproduce, notebooks, out):
    reproduce()
    source = "import sys; print('result'); print('10%|#', file=sys.stderr)"
    write_notebook(notebooks / "00-good.ipynb", source)
    reproduce(update_notebooks=True)
    parameters, cell = nbformat.read(notebooks / "00-good.ipynb", 4).cells
    assert parameters.source == PARAMETERS
    assert [output.text for output in cell.outputs] == ["result\n"]
    assert not (out / "kim/figure.txt").exists()


@pytest.mark.parametrize(
    ("source", "expected_cause"),
    [("import os; os._exit(9)", "died with exit status 9"), ("while True: pass", "timeout of 5 s")],
)
def test_dead_kernels_and_timeouts_name_the_cell(
    reproduce, notebooks, monkeypatch, caplog, source, expected_cause
):
    monkeypatch.setitem(runner.CELL_TIMEOUTS, "smoke", 5 if "while" in source else 600)
    write_notebook(notebooks / "00-good.ipynb", source)
    with pytest.raises(InputError, match=rf"in code cell 2 \(.*\): .*{expected_cause}"):
        reproduce()
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


@pytest.mark.parametrize("name", ["gallery.md", "claims.md", "manifest.json", "kim/figure.txt"])
def test_a_users_file_is_refused_before_any_notebook_runs(reproduce, out, monkeypatch, name):
    monkeypatch.delattr(runner.Execution, "run")
    (out / name).parent.mkdir(exist_ok=True)
    (out / name).write_text('{"name": "mine"}')
    with pytest.raises(InputError, match=f"{name}: exists and was not written by gramstyle"):
        reproduce()
    assert (out / name).read_text() == '{"name": "mine"}'


def test_a_directory_of_release_0_3_0_is_updated(reproduce, out):
    entry = {"parameters": {"profile": "smoke"}, "versions": {"gramstyle": "0.3.0"}}
    claim = {"source": "Kim 1", "statement": "a|b", "ours": "3%", "verdict": "partly", "rule": "r"}
    (out / "claims").mkdir()
    (out / "claims/03.json").write_text(json.dumps([claim]))
    (out / "claims.md").write_text("# The papers' claims\n")
    (out / "manifest.json").write_text(json.dumps({"00-good": entry, "03-other": entry}))
    reproduce()
    assert r": a\|b | 3% | **partly** | r |" in (out / "claims.md").read_text()


def test_two_runs_cannot_share_a_directory(reproduce, out):
    with OutputDirectory(out), pytest.raises(InputError, match="another gramstyle run"):
        reproduce()


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"only": ["7"]}, "unknown notebook '07'"),
        ({"parameters": {"wrod": "x"}}, "unknown parameter 'wrod'"),
        ({"parameters": {"seed": "many"}}, "seed must be"),
        ({"jobs": 0}, "jobs must be"),
    ],
)
def test_invalid_arguments_are_refused(reproduce, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        reproduce(**options)


@pytest.mark.skipif(os.name == "nt", reason="sends SIGINT")
def test_an_interrupt_stops_the_kernel_silently(notebooks, out):
    pid_path = out.parent / "pid"
    source = (
        f"import os, time; open({str(pid_path)!r}, 'w').write(str(os.getpid())); time.sleep(600)"
    )
    write_notebook(notebooks / "01-slow.ipynb", source)
    write_notebook(notebooks / "02-queued.ipynb", source)
    script = f"""
import pathlib, signal, sys
from gramstyle.course.runner import reproduce
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    reproduce("smoke", out={str(out)!r}, notebooks=pathlib.Path({str(notebooks)!r}))
except KeyboardInterrupt:
    sys.exit(130)
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as process:
        while not (pid_path.exists() and pid_path.read_text()) and process.poll() is None:
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=300)[1] == b""
    assert process.returncode == 130
    assert not psutil.pid_exists(int(pid_path.read_text()))
    assert (out / "kim/figure.txt").exists()


@pytest.mark.parametrize(
    ("value", "default", "expected"),
    [
        ("adain,wct", ["x"], ["adain", "wct"]),
        ("[adain, wct(levels=3, strength=0.5)]", ["x"], ["adain", "wct(levels=3, strength=0.5)"]),
        ('["a,b", "c"]', ["x"], ["a,b", "c"]),
        ("adain", ["x"], ["adain"]),
        ("[1e4, 2]", [1.0], [10000.0, 2.0]),
        (256, [64], [256]),
        ("false", True, False),
        (1, 0.5, 1.0),
        ("007", "", "007"),
    ],
)
def test_parameters_take_the_type_of_their_default(value, default, expected):
    assert repr(convert_parameter("name", value, default)) == repr(expected)


@pytest.mark.parametrize(
    ("assignment", "expected_message"),
    [
        ('wrod = "x"', "unknown parameter 'wrod'; choose from: .*word"),
        ("word = 202501", "-r word"),
        ('seed = "many"', "seed must be"),
    ],
)
def test_papermills_cell_is_validated(assignment, expected_message):
    with pytest.raises(InputError, match=expected_message):
        validate_injected_parameters([PARAMETERS, f"# Parameters\n{assignment}\n", "nb = ..."])
