"""The processes that share a run under torchrun, or the single process without it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor


class ProcessGroup(NamedTuple):
    """This process's rank, the number of processes, and this process's device."""

    rank: int
    size: int
    device: torch.device

    def average_tensor(self, tensor: Tensor) -> Tensor:
        """Return the mean of a CPU tensor over all processes, which must all call this."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor / self.size


@contextmanager
def join_process_group(device: torch.device) -> Iterator[ProcessGroup]:
    """Join the processes that torchrun started. Each takes the CUDA card of its local rank."""
    if not dist.is_available() or not dist.is_torchelastic_launched():
        yield ProcessGroup(0, 1, device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield ProcessGroup(dist.get_rank(), dist.get_world_size(), device)
    finally:
        dist.destroy_process_group()
