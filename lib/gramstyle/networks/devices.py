"""The device, the floating-point format and the torch settings that the networks run with."""

import logging
import os
import re
import threading
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch

from gramstyle.errors import InputError, require_choice

PRECISIONS = ("auto", "float32", "bfloat16")
BYTES_PER_PIXEL = 3072  # an upper bound on any network's peak memory without tiling, in float32
MAX_UNTILED_PIXELS = 15_000_000  # 128 channels of this size fit the 32-bit indices of GPU kernels

_logger = logging.getLogger(__name__)
_precision_lock = threading.Lock()
_precision_users: Counter[Any] = Counter()
_host_precisions: dict[Any, str] = {}


def list_devices() -> list[str]:
    """Return the names of the devices that torch detects, best first."""
    cards = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    cuda = ["cuda", *cards] if torch.cuda.is_available() else []
    return [*cuda, *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """Resolve a device name.

    Args:
        name: "cpu", "mps", "cuda", "cuda:N", or "auto" for the best device that torch can use.

    Returns:
        The device.

    Raises:
        InputError: If the named device is absent, or the installed torch has no kernels for it.
    """
    available = list_devices()
    if name == "auto":
        incompatibilities = []
        for device in map(torch.device, available):
            if not (incompatibility := _describe_incompatibility(device)):
                break
            incompatibilities.append(incompatibility)
        if incompatibilities:
            _warn_once(f"using {device}: {incompatibilities[0]}")
        return device
    name = re.sub(r"^(cpu|mps):0$", r"\1", str(name))  # as the `device` of a tensor prints
    if name not in available:
        raise InputError(f"no device {name!r} here; choose from: auto, {', '.join(available)}")
    if incompatibility := _describe_incompatibility(torch.device(name)):
        raise InputError(f"device {name!r}: {incompatibility}")
    return torch.device(name)


@cache
def _warn_once(message: str) -> None:
    _logger.warning(message)


def _describe_incompatibility(device: torch.device) -> str | None:
    if device.type != "cuda" or torch.version.hip:
        return None
    with warnings.catch_warnings(action="ignore"):  # torch reports this in several paragraphs
        major, minor = torch.cuda.get_device_capability(device)
    # Machine code (sm) runs on later minor versions, and PTX (compute) on all later versions.
    for kind, built_major, built_minor in re.findall(
        r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list())
    ):
        is_older = (int(built_major), int(built_minor)) <= (major, minor)
        if is_older and (kind == "compute" or int(built_major) == major):
            return None
    return (
        f"torch {torch.__version__} has no kernels for {torch.cuda.get_device_name(device)}; "
        f"install a wheel built for sm_{major}{minor} from pytorch.org"
        + (" (the CUDA 12.6 wheels cover sm_50 to sm_70)" if (major, minor) < (7, 5) else "")
    )


def supports_bfloat16(device: torch.device) -> bool:
    """Return whether `device` computes in bfloat16 without emulation."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def choose_dtype(
    device: torch.device, precision: str = "auto", training: bool = False
) -> torch.dtype:
    """Resolve a precision name.

    "auto" is bfloat16 where the hardware supports it. Stylization on a CPU also requires AMX:
    without it, the float32 Winograd kernels are faster, except on the small crops of `training`.

    Raises:
        InputError: If `precision` is not one of PRECISIONS.
    """
    require_choice("precision", precision, PRECISIONS)
    if precision == "auto":
        is_faster = training or device.type != "cpu" or torch.cpu.get_capabilities().get("amx_tile")
        precision = "bfloat16" if supports_bfloat16(device) and is_faster else "float32"
    return torch.bfloat16 if precision == "bfloat16" else torch.float32


def get_pixel_budget(device: torch.device) -> int:
    """Return how many pixels an accelerator can process at once in its free memory."""
    if device.type == "cuda":
        cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free_bytes = torch.cuda.mem_get_info(device)[0] + cached_bytes
    else:
        free_bytes = torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    return max(1 << 16, min(free_bytes // BYTES_PER_PIXEL, MAX_UNTILED_PIXELS))


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is a failed allocation. On a CPU and MPS, it is a RuntimeError."""
    pattern = "DefaultCPUAllocator|bad_alloc|out of memory"
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and re.search(pattern, str(error)) is not None
    )


@contextmanager
def isolate_torch_state(device: torch.device) -> Iterator[None]:
    """Suspend the caller's autocast, inference mode, default device and reduced float32 precision.

    Torch keeps the float32 precision per process. It is restored when the last thread leaves.
    """
    if os.getpid() != _get_first_process_id():
        torch.set_num_threads(1)  # torch's OpenMP thread pool deadlocks after a fork
    is_grad_enabled, backends = torch.is_grad_enabled(), torch.backends
    operations = [backends.mkldnn.matmul, backends.mkldnn.conv]  # type: ignore[attr-defined]
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(is_grad_enabled))
        for device_type in "cpu", "cuda", "mps":
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            operations += [backends.cuda.matmul, backends.cudnn.conv]  # type: ignore[attr-defined]
        for operation in operations:
            stack.enter_context(_use_ieee_float32(operation))
        yield


@cache
def _get_first_process_id() -> int:
    return os.getpid()


@contextmanager
def _use_ieee_float32(operation: Any) -> Iterator[None]:
    key = type(operation), getattr(operation, "op", None)
    with _precision_lock:
        if not _precision_users[key] and operation.fp32_precision not in ("ieee", "none"):
            _host_precisions[key], operation.fp32_precision = operation.fp32_precision, "ieee"
        _precision_users[key] += 1
    try:
        yield
    finally:
        with _precision_lock:
            _precision_users[key] -= 1
            if not _precision_users[key] and key in _host_precisions:
                operation.fp32_precision = _host_precisions.pop(key)
