"""Executes one notebook through papermill, in a kernel of this Python."""

import copy
import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode
from traitlets.config import Config

from gramstyle.errors import InputError

_WIDGET_MEDIA_TYPE = "application/vnd.jupyter.widget-view+json"
_STORED_CELL_METADATA = ("tags", "nbgrader", "deletable", "editable")


class Execution:
    """One execution of a notebook, which another thread can cancel.

    Args:
        name: The notebook's file name, for error messages.
        notebook: The notebook. It is not modified.
        environment: Variables to add to the kernel's environment.
        timeout: The limit for one cell in seconds, or None for no limit.
    """

    def __init__(
        self, name: str, notebook: NotebookNode, environment: Mapping[str, str], timeout: int | None
    ) -> None:
        self.name, self.notebook, self.timeout = name, notebook, timeout
        self.environment = {**os.environ, **environment}
        self._is_cancelled = False
        self._process: subprocess.Popen[bytes] | None = None
        self._location = "before its first cell"

    def run(self, parameters: dict[str, Any]) -> NotebookNode:
        """Execute the notebook with the given parameters, and return it with its outputs.

        Raises:
            InputError: A cell raised an exception or timed out, or the kernel died.
        """
        try:
            return papermill.execute_notebook(
                copy.deepcopy(self.notebook),
                None,
                parameters,
                kernel_name="python3",
                kernel_manager_class=self._create_manager_class(),
                execution_timeout=self.timeout,
                on_cell_execute=self._record_cell,
                shutdown_kernel="immediate",
                progress_bar=False,
            )
        except papermill.PapermillExecutionError as error:
            cause = ": ".join(filter(None, (error.ename, " ".join(error.evalue.split()))))
        except CellTimeoutError:
            cause = f"the cell exceeded its timeout of {self.timeout} s"
        except DeadKernelError:
            status = self._process and self._process.returncode
            cause = f"the kernel died with exit status {status}, perhaps for lack of memory"
        except RuntimeError as error:  # The kernel did not start.
            cause = str(error)
        raise InputError(f"{self.name} failed {self._location}: {cause}")

    def cancel(self) -> None:
        """Kill the kernel, so that `run` raises."""
        self._is_cancelled = True
        if self._process:
            self._process.kill()

    def _record_cell(self, cell: NotebookNode, **_: Any) -> None:
        if self._is_cancelled:
            self.cancel()
        code_ids = [item.id for item in self.notebook.cells if item.cell_type == "code"]
        with suppress(ValueError):  # Papermill's injected cell is not in the notebook.
            first_line = cell.source.partition("\n")[0]
            self._location = f"in code cell {code_ids.index(cell.id) + 1} ({first_line})"

    def _create_manager_class(self) -> type[AsyncKernelManager]:
        execution = self

        class KernelManager(AsyncKernelManager):
            def __init__(self, **options: Any) -> None:
                # With no directories to search, "python3" is this interpreter. Older releases of
                # jupyter_client have no encryption, and ignore it as a configuration key.
                options["config"] = Config(KernelManager={"transport_encryption": "auto"})
                super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **options)

            async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
                # Cells' output is captured. This stream has only messages from start-up and exit.
                await super().start_kernel(
                    env=execution.environment, stderr=subprocess.DEVNULL, **options
                )
                execution._process = self.provisioner.process  # type: ignore[union-attr]

        return KernelManager


def clean_notebook(notebook: NotebookNode) -> NotebookNode:
    """Return a copy of an executed notebook that is fit to store.

    The copy lacks papermill's cell and metadata, which name a temporary directory; widgets, which
    need a kernel; and standard error, where progress bars and local paths are written.
    """
    notebook = copy.deepcopy(notebook)
    notebook.metadata = {key: notebook.metadata[key] for key in ("kernelspec", "language_info")}
    notebook.cells = [
        cell for cell in notebook.cells if "injected-parameters" not in cell.metadata["tags"]
    ]
    for cell in notebook.cells:
        cell.metadata = {
            key: value
            for key, value in cell.metadata.items()
            if key in _STORED_CELL_METADATA and value != []
        }
    code_cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for count, cell in enumerate(code_cells, 1):
        cell.execution_count = count
        cell.outputs = [
            output
            for output in cell.outputs
            if output.get("name") != "stderr" and _WIDGET_MEDIA_TYPE not in output.get("data", ())
        ]
        for output in cell.outputs:
            if output.output_type == "execute_result":
                output.execution_count = count
    return notebook
