"""The optimization steps of a run, with their logging and checkpoints."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from tqdm import tqdm

from gramstyle.errors import InputError
from gramstyle.files.outputs import OutputDirectory
from gramstyle.training.data import PairDataset, prefetch_batches
from gramstyle.training.objectives import build_objective
from gramstyle.training.processes import ProcessGroup
from gramstyle.training.run import Run


class Trainer:
    """Advances a run. Only logging and saving read values back from the device.

    Args:
        run: The run, whose model must have its initial weights before `take_step` is called.
        dataset: The pairs to train on.
        processes: The processes that share each batch.
        dtype: The type that the networks compute in.
        directory: The run's directory, or None in a process that does not write.
    """

    def __init__(
        self,
        run: Run,
        dataset: PairDataset,
        processes: ProcessGroup,
        dtype: torch.dtype,
        directory: OutputDirectory | None,
    ) -> None:
        self.run, self.dataset, self.processes = run, dataset, processes
        self.device, self.dtype, self.directory = processes.device, dtype, directory
        self._objective: torch.nn.Module | None = None
        self._unlogged_terms: list[dict[str, Tensor]] = []
        self._is_state_consistent = True

    def run_steps(
        self,
        last_step: int,
        *,
        minutes: float,
        workers: int,
        log_every: int,
        save_every: int,
        progress: bool,
    ) -> None:
        """Train until `last_step` or for `minutes`, and save. The arguments are `train`'s."""
        run, start_time, earlier_seconds = self.run, time.monotonic(), self.run.seconds
        is_hidden = self.processes.rank > 0 or not progress
        with tqdm(
            None, run.name, last_step, initial=run.step, unit="step", disable=is_hidden
        ) as bar:
            try:
                for indices, content, style in self._load_batches(last_step, workers):
                    self.take_step(indices.tolist(), content, style)
                    elapsed_seconds = time.monotonic() - start_time
                    run.seconds = earlier_seconds + elapsed_seconds
                    bar.update()
                    if run.step == last_step or self._has_timed_out(elapsed_seconds, minutes):
                        break
                    if run.step == 1 or run.step % log_every == 0:
                        self.log_terms()
                        bar.set_postfix(loss=f"{run.log[-1]['total']:.3f}", refresh=False)
                    if run.step % save_every == 0:
                        self.save_run()
            except KeyboardInterrupt:
                if self._is_state_consistent and self.processes.size == 1:
                    self.save_run()
                raise
        self.save_run()

    def take_step(self, indices: Sequence[int], content: Tensor, style: Tensor) -> None:
        """Update the model on one batch of (N, 3, H, W) crops, without waiting for the device."""
        if self._objective is None:
            self._objective = self._build_objective()
        images = [batch.to(self.device, non_blocking=True) for batch in (content, style)]
        with torch.autocast(self.device.type, torch.bfloat16) if self._is_mixed else nullcontext():
            terms = self._objective(indices, *images)
        loss = terms["total"]
        if not loss.requires_grad:
            raise InputError(f"weights={self.run.recipe.weights}: no term depends on the model")
        loss.backward()
        self._is_state_consistent = False
        self.run.updater.step()
        self.run.step += 1
        self._unlogged_terms.append({name: term.detach() for name, term in terms.items()})
        self._is_state_consistent = True

    def log_terms(self) -> None:
        """Log the mean of each term since the previous row.

        Raises:
            FloatingPointError: A term was not finite.
        """
        if not self._unlogged_terms:
            return
        rows, self._unlogged_terms = self._unlogged_terms, []
        values = torch.stack([torch.stack(list(terms.values())) for terms in rows]).cpu()
        values = self.processes.average_tensor(values)
        if not values.isfinite().all():
            self._is_state_consistent = False
            first_row = int(values.isfinite().all(1).int().argmin())
            raise FloatingPointError(
                f"the loss is not finite at step {self.run.step - len(rows) + first_row + 1}; "
                "the last checkpoint is kept"
            )
        self.run.append_log_row(dict(zip(rows[0], values.mean(0).tolist(), strict=True)))

    def save_run(self) -> None:
        """Log the pending terms, and write the run's files."""
        self.log_terms()
        if self.directory is not None:
            self.run.save(self.directory, self._describe_conditions())

    @property
    def _is_mixed(self) -> bool:
        return self.dtype == torch.bfloat16

    def _build_objective(self) -> torch.nn.Module:
        run = self.run
        objective = build_objective(run.model, run.recipe, self.device, self.dtype)
        if self.processes.size == 1:
            return objective
        return DistributedDataParallel(objective, find_unused_parameters=True)

    def _load_batches(self, last_step: int, workers: int) -> Iterator[list[Tensor]]:
        (rank, size, _), batch_size = self.processes, self.run.recipe.batch
        loader = DataLoader(
            self.dataset,
            batch_size // size,
            sampler=range(self.run.step * batch_size + rank, last_step * batch_size, size),
            num_workers=workers,
            multiprocessing_context="spawn" if workers else None,
            pin_memory=self.device.type == "cuda",
            generator=torch.Generator(),  # Otherwise the loader draws from the global generator.
        )
        return prefetch_batches(loader)

    def _has_timed_out(self, elapsed_seconds: float, minutes: float) -> bool:
        """Return the same answer in every process."""
        if minutes == math.inf:
            return False
        return bool(
            self.processes.average_tensor(torch.tensor(float(elapsed_seconds >= 60 * minutes)))
        )

    def _describe_conditions(self) -> dict[str, Any]:
        return {
            "photographs": len(self.dataset.content.paths),
            "paintings": len(self.dataset.style.paths) if self.dataset.style else 0,
            "device": self.device.type,
            "threads": torch.get_num_threads() * self.processes.size,
            "dtype": str(self.dtype).removeprefix("torch."),
        }
