"""A simulated GPU: tensors that report the device "meta" and hold their values on the CPU.

Like a real device, it rejects operations that mix its tensors with the host's. It records every
kernel launch, transfer and synchronization in order.
"""

from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
aten = torch.ops.aten
SYNCHRONIZING_OPERATIONS = {
    aten._local_scalar_dense,
    aten._linalg_check_errors,
    aten._linalg_eigh,
    aten._linalg_svd,
    aten.equal,
    aten.masked_select,
    aten.nonzero,
}


@dataclass(frozen=True)
class Event:
    kind: str  # "launch", "upload", "download" or "synchronize"
    operation: str
    dtype: torch.dtype | None = None
    shape: tuple = ()


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=DEVICE, **layout
        )
        tensor.host_values = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {}, [])

    def __repr__(self):
        return f"DeviceTensor({self.host_values!r})"


def _dispatch(operation, args, kwargs, events):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    device_tensors = [tensor for tensor in tensors if isinstance(tensor, DeviceTensor)]
    host_tensors = [t for t in tensors if not isinstance(t, DeviceTensor) and t.ndim]
    destination, name = kwargs.get("device"), operation.overloadpacket.__name__
    if not device_tensors and destination != DEVICE:
        return operation(*args, **kwargs)
    if device_tensors and host_tensors:
        raise RuntimeError(f"{name} received both device and host tensors")
    host_args, host_kwargs = tree_map_only(DeviceTensor, lambda t: t.host_values, (args, kwargs))
    if destination is not None:
        host_kwargs["device"] = torch.device("cpu")
    result = operation(*host_args, **host_kwargs)
    if destination not in (None, DEVICE):
        events.append(Event("download", name, result.dtype, result.shape))
        return result
    if host_tensors:
        events.append(Event("upload", name, host_tensors[0].dtype, host_tensors[0].shape))
    elif operation.overloadpacket in SYNCHRONIZING_OPERATIONS:
        events.append(Event("synchronize", name))
    elif not operation.is_view:
        first = device_tensors[0] if device_tensors else result
        events.append(Event("launch", name, first.dtype, first.shape))
    if torch.Tag.inplace_view in operation.tags:
        with torch._C._DisableTorchDispatch():  # updates the wrapper's own shape and strides
            args[0].as_strided_(result.shape, result.stride(), result.storage_offset())
    if operation._schema.is_mutable and host_args and result is host_args[0]:
        return args[0]
    return tree_map_only(torch.Tensor, DeviceTensor, result)


class _Dispatcher(TorchDispatchMode):
    def __init__(self, events):
        super().__init__()
        self.events = events

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {}, self.events)


class _Constructors(TorchFunctionMode):
    """Routes the constructors that copy Python values, which bypass the dispatcher on "meta"."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.new_tensor and isinstance(args[0], DeviceTensor):
            function, args, kwargs = (
                torch.tensor,
                args[1:],
                {"dtype": args[0].dtype, "device": DEVICE},
            )
        if function is torch.tensor and kwargs.get("device") == DEVICE:
            return torch.tensor(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        return function(*args, **kwargs)


@contextmanager
def simulate_accelerator():
    """Yield the list to which every `Event` on DEVICE is appended."""
    events = []
    with _Constructors(), _Dispatcher(events):
        yield events
