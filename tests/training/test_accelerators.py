"""Training on an accelerator: simulated with the meta device, and real where there is one."""

import inspect
import math

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import gramstyle
from gramstyle.networks.devices import list_devices
from gramstyle.training import RECIPES, loop, train
from gramstyle.training.logs import read_log
from gramstyle.training.objectives import Objective
from gramstyle.training.processes import ProcessGroup
from gramstyle.training.run import start_run
from gramstyle.training.trainer import Trainer

META = torch.device("meta")
ACCELERATORS = [name for name in ("cuda", "mps") if name in list_devices()]


class OperatorRecorder(TorchDispatchMode):
    """Records the operators after which a CUDA stream is synchronized.

    Reading a value from the meta device raises by itself. This adds blocking uploads, indexing with
    a CPU tensor, and the factorizations that check their result on the host.
    """

    def __init__(self, synchronizations):
        super().__init__()
        self.synchronizations = synchronizations

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, operator.__name__.split(".")[0]
        is_upload = name == "_to_copy" and args[0].is_cpu and kwargs.get("device") == META
        has_host_index = name == "index" and args[0].is_meta
        has_host_index = has_host_index and any(i is not None and i.is_cpu for i in args[1])
        is_checked = name in ("_linalg_eigh", "_linalg_svd", "_linalg_check_errors")
        if (is_upload and not kwargs.get("non_blocking")) or has_host_index or is_checked:
            self.synchronizations.append(name)
        return operator(*args, **kwargs)


class ConstructorRecorder(TorchFunctionMode):
    """Records the tensors that are uploaded from Python values, which bypass the dispatcher."""

    def __init__(self, synchronizations):
        super().__init__()
        self.synchronizations = synchronizations

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        is_indexing = function is torch.Tensor.__getitem__ and isinstance(args[1], list)
        if (is_indexing or function in (torch.tensor, torch.Tensor.new_tensor)) and result.is_meta:
            self.synchronizations.append(function.__name__)
        return result


def record_synchronizations(function):
    synchronizations = []
    with OperatorRecorder(synchronizations), ConstructorRecorder(synchronizations):
        function()
    return synchronizations


def test_the_recorders_detect_each_kind_of_synchronization():
    matrix = torch.eye(2, device=META)
    for function in (
        lambda: torch.ones(2).to(META),
        lambda: torch.tensor([1.0], device=META),
        lambda: matrix[[0, 1]],
        lambda: torch.linalg.eigh(matrix),
    ):
        assert record_synchronizations(function)
    with pytest.raises(RuntimeError, match="meta"):
        matrix.sum().item()


@pytest.mark.parametrize("model", RECIPES)
def test_a_step_does_not_synchronize_with_the_device(model, make_recipe, tmp_path, monkeypatch):
    adam_module = inspect.getmodule(torch.optim.Adam)  # Fused Adam refuses the meta device.
    monkeypatch.setattr(adam_module, "_device_dtype_check_for_fused", lambda _: None)
    # The meta device has no generator of its own.
    monkeypatch.setattr(Objective, "create_noise_generator", lambda *_: torch.Generator())
    run = start_run(model, make_recipe(model, batch=1), tmp_path, None, META)
    trainer = Trainer(run, None, ProcessGroup(0, 1, META), torch.float32, None)
    crops = torch.rand(1, 3, 32, 32)
    trainer.take_step([0], crops, crops)  # The first step computes SOAP's bases.
    assert record_synchronizations(lambda: trainer.take_step([0], crops, crops)) == []


@pytest.mark.parametrize("model", RECIPES)
def test_every_model_trains_in_bfloat16(model, make_recipe, images, tmp_path):
    style = None if model in loop.MODELS_WITHOUT_STYLES else images
    recipe = make_recipe(model, steps=1, batch=1, soap=False)
    totals = []
    for precision in "float32", "bfloat16":
        options = {"start": "shipped", "device": "cpu", "precision": precision}
        path = train(model, images, style, tmp_path / precision, recipe, **options)
        totals.append(read_log(path.with_suffix(".csv"))[-1]["total"])
    assert totals[0] != totals[1] == pytest.approx(totals[0], rel=0.1)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ACCELERATORS)
@pytest.mark.parametrize("model", RECIPES)
def test_every_model_trains_and_resumes_on_a_gpu(model, device, make_recipe, images, tmp_path):
    style = None if model in loop.MODELS_WITHOUT_STYLES else images
    recipe = make_recipe(model, crop=64, regression_crops=8)
    train(model, images, style, tmp_path, recipe, stop_at=2, device=device)
    path = train(model, images, style, tmp_path, resume=True, device=device)
    rows = read_log(path.with_suffix(".csv"))
    assert rows[-1]["step"] == 4 and all(math.isfinite(row["total"]) for row in rows)
    assert all(parameter.isfinite().all() for parameter in gramstyle.load(model, path).parameters())


@pytest.mark.gpu
@pytest.mark.skipif("cuda" not in ACCELERATORS, reason="needs CUDA")
@pytest.mark.parametrize("model", RECIPES)
def test_cuda_reports_no_synchronization_in_a_step(model, make_recipe, tmp_path):
    device, crops = torch.device("cuda"), torch.rand(2, 3, 64, 64).pin_memory()
    run = start_run(model, make_recipe(model, batch=2), tmp_path, None, device)
    trainer = Trainer(run, None, ProcessGroup(0, 1, device), torch.bfloat16, None)
    trainer.take_step([0, 1], crops, crops)
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.take_step([2, 3], crops, crops)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert run.step == 2
