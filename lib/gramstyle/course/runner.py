"""`gramstyle reproduce`: runs the notebooks, and publishes each one's results as it finishes."""

import hashlib
import json
import logging
import platform
import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import nbformat
import torch
from nbformat import NotebookNode

from gramstyle.course.execution import Execution, clean_notebook
from gramstyle.course.labels import get_label
from gramstyle.course.parameters import convert_parameter, parse_assignments
from gramstyle.course.profiles import PROFILES
from gramstyle.course.results import ResultsDirectory
from gramstyle.errors import InputError, require_choice
from gramstyle.files import NOTEBOOKS, WEIGHTS, PathLike
from gramstyle.files.atomic_write import check_writable, write_atomically
from gramstyle.files.outputs import RECORD_NAME
from gramstyle.networks.devices import choose_device

CELL_TIMEOUTS = {"smoke": 600, "default": 3600, "paper": None}
_PACKAGES = ("gramstyle", "torch", "numba", "numpy", "pillow", "matplotlib", "papermill")
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


@dataclass
class _Task:
    """A notebook as it was read at the start, and the parameters that differ from its defaults."""

    path: Path
    text: str
    overrides: dict[str, Any]

    @cached_property
    def notebook(self) -> NotebookNode:
        return nbformat.reads(self.text, 4)

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return get_declared_parameters(self.notebook)

    @cached_property
    def source(self) -> str:
        return "\n".join(cell.source for cell in self.notebook.cells)


def get_declared_parameters(notebook: NotebookNode) -> dict[str, Any]:
    """Return the names and defaults in the cell that is tagged `parameters`."""
    cells = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    return parse_assignments("\n".join(cell.source for cell in cells))


def reproduce(
    profile: str = "default",
    only: Sequence[str] = (),
    out: PathLike | None = None,
    parameters: Mapping[str, Any] | None = None,
    device: str = "auto",
    update_notebooks: bool = False,
    notebooks: Path = NOTEBOOKS,
    *,
    jobs: int = 1,
    export: bool = False,
    overwrite: bool = False,
) -> Path:
    """Run the notebooks, and write their figures, claims, executed copies and a manifest.

    A notebook that fails does not stop the others. Repeating a call that failed or was interrupted
    skips the notebooks that finished, unless their code, the library or the settings have changed.

    Args:
        profile: "smoke", "default" or "paper".
        only: The numbers of the notebooks to run. By default all are run.
        out: The output directory. By default it is `figures`, or `figures-PROFILE` for a profile
            other than the default.
        parameters: Values for the notebooks' parameters. A notebook gets those that it declares.
        device: A device name, or "auto".
        update_notebooks: Also store the outputs in the notebooks themselves.
        notebooks: The directory of the notebooks.
        jobs: The number of notebooks to run at once. The CPU threads are divided among them.
        export: Also write PDF charts, lossless panels and LaTeX tables under `export/`.
        overwrite: Replace results made with other settings, and files that gramstyle did not write.

    Returns:
        The output directory.

    Raises:
        InputError: An argument is invalid, a file may not be replaced, or a notebook failed.
    """
    require_choice("profile", profile, PROFILES)
    choose_device(device)
    if not isinstance(jobs, int) or jobs < 1:
        raise InputError(f"jobs must be a whole number from 1, not {jobs!r}")
    if not find_spec("ipykernel"):
        raise InputError(
            "reproduce needs a Jupyter kernel; install it with `pip install ipykernel`"
        )
    tasks = _create_tasks(notebooks, only, {**(parameters or {})}, profile)
    environment = {"GRAMSTYLE_EXPORT": "1" if export else ""}
    if jobs > 1:
        thread_count = max(1, torch.get_num_threads() // jobs)
        environment |= dict.fromkeys(_THREAD_VARIABLES, str(thread_count))
    out = out or ("figures" if profile == "default" else f"figures-{profile}")
    with ResultsDirectory(out, notebooks, overwrite) as directory:
        for task in tasks:
            directory.check_notebook(task.path.stem, task.source, task.overrides)
            if update_notebooks:
                check_writable(task.path)
        _Run(directory, str(device), environment, update_notebooks).run_tasks(tasks, jobs)
    return directory.path.resolve()


def _create_tasks(
    directory: Path, only: Sequence[str], parameters: dict[str, Any], profile: str
) -> list[_Task]:
    paths = {path.name[:2]: path for path in sorted(directory.glob("[0-9][0-9]-*.ipynb"))}
    numbers = sorted({str(number).zfill(2) for number in only}) or list(paths)
    for number in numbers:
        require_choice("notebook", number, paths)
    tasks = [
        _Task(paths[number], paths[number].read_text(encoding="utf-8"), {"profile": profile})
        for number in numbers
    ]
    declared = {name for task in tasks for name in task.defaults} - {"profile", "device", "figures"}
    for name, value in parameters.items():
        require_choice("parameter", name, sorted(declared))
        for task in (task for task in tasks if name in task.defaults):
            converted = convert_parameter(name, value, task.defaults[name])
            if converted != task.defaults[name]:
                task.overrides[name] = json.loads(json.dumps(converted))
    return tasks


@dataclass
class _Run:
    """One call of `reproduce`. Workers execute the notebooks, and the calling thread publishes."""

    directory: ResultsDirectory
    device: str
    environment: dict[str, str]
    update_notebooks: bool

    def run_tasks(self, tasks: list[_Task], jobs: int) -> None:
        errors = []
        with ExitStack() as cleanup:
            # Papermill logs the failures that are raised here.
            cleanup.callback(logging.getLogger("papermill").removeFilter, _reject_log_record)
            logging.getLogger("papermill").addFilter(_reject_log_record)
            executor = cleanup.enter_context(ThreadPoolExecutor(jobs))
            futures = {}
            for task in tasks:
                if self.directory.is_finished(task.path.stem, self._compute_fingerprint(task)):
                    print(f"{task.path.stem}: kept from the incomplete run", flush=True)
                    continue
                timeout = CELL_TIMEOUTS[task.overrides["profile"]]
                execution = Execution(task.path.name, task.notebook, self.environment, timeout)
                cleanup.callback(execution.cancel)
                futures[executor.submit(self._execute, task, execution)] = task
            cleanup.callback(executor.shutdown, wait=False, cancel_futures=True)
            for position, future in enumerate(as_completed(futures), 1):
                task = futures[future]
                try:
                    status = f"{self._publish(task, *future.result()):.0f} s"
                except InputError as error:
                    errors.append(str(error))
                    status = "failed"
                print(f"[{position}/{len(futures)}] {task.path.stem}: {status}", flush=True)
        if errors:
            raise InputError("; ".join(errors))
        self.directory.update_progress({task.path.stem: None for task in tasks})

    def _execute(
        self, task: _Task, execution: Execution
    ) -> tuple[NotebookNode, dict[str, bytes], float]:
        with tempfile.TemporaryDirectory() as staging:
            start_time = time.monotonic()
            notebook = execution.run(task.overrides | {"device": self.device, "figures": staging})
            files = {
                path.relative_to(staging).as_posix(): path.read_bytes()
                for path in Path(staging).rglob("*")
                if path.is_file() and path.name != RECORD_NAME
            }
        return clean_notebook(notebook), files, time.monotonic() - start_time

    def _publish(
        self, task: _Task, notebook: NotebookNode, files: dict[str, bytes], seconds: float
    ) -> float:
        data = (nbformat.writes(notebook) + "\n").encode()
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
        printed = "".join(output.get("text", "") for output in outputs)
        hardware = re.search(r"^Profile \w+, on (.*)", printed, re.MULTILINE)
        entry = {
            "parameters": task.defaults | task.overrides | {"device": self.device},
            "overrides": task.overrides,
            "seconds": round(seconds, 1),
            "hardware": hardware and hardware[1],
            "versions": self._versions,
            "labels": [asdict(label) for label in map(get_label, outputs) if label and label.file],
        }
        self.directory.publish(task.path.stem, files | {f"executed/{task.path.name}": data}, entry)
        if self.update_notebooks:
            if task.path.read_text(encoding="utf-8") != task.text:
                raise InputError(f"{task.path}: was edited while it ran, so it was not updated")
            with write_atomically(task.path) as temporary_path:
                temporary_path.write_bytes(data)
        self.directory.update_progress({task.path.stem: self._compute_fingerprint(task)})
        return seconds

    def _compute_fingerprint(self, task: _Task) -> str:
        settings = task.overrides, self.device, self.environment, self.update_notebooks
        inputs = task.source, settings, self._versions, self._library_state
        return hashlib.sha256(repr(inputs).encode()).hexdigest()

    @cached_property
    def _versions(self) -> dict[str, str]:
        return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}

    @cached_property
    def _library_state(self) -> list[tuple[str, int]]:
        paths = [*Path(__file__).parents[1].rglob("*.py"), *WEIGHTS.parent.rglob("*.*")]
        return sorted((path.name, path.stat().st_mtime_ns) for path in paths)


def _reject_log_record(record: logging.LogRecord) -> bool:
    return False
