"""The choice of device and precision, with the hardware queries replaced."""

import pytest
import torch
from helpers import compute_mean_error, run_method

from gramstyle import InputError
from gramstyle.methods import METHODS
from gramstyle.networks import devices
from gramstyle.networks.devices import choose_device, choose_dtype, is_out_of_memory


@pytest.fixture
def install_cards(monkeypatch):
    """Return a function that makes torch report CUDA cards with the given capabilities."""

    def install(*capabilities, architectures=("sm_75", "sm_80", "sm_90")):
        replacements = {
            "is_available": lambda: True,
            "device_count": lambda: len(capabilities),
            "get_device_capability": lambda device: capabilities[device.index or 0],
            "get_device_name": lambda device: "GTX 1080 Ti",
            "get_arch_list": lambda: list(architectures),
        }
        for name, function in replacements.items():
            monkeypatch.setattr(torch.cuda, name, function)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        devices._warn_once.cache_clear()

    return install


def test_a_card_without_kernels_falls_back_to_the_cpu_with_one_line(install_cards, caplog):
    install_cards((6, 1))
    assert choose_device() == choose_device() == torch.device("cpu")
    (message,) = caplog.messages
    assert "GTX 1080 Ti" in message and "sm_61" in message and "\n" not in message
    with pytest.raises(InputError, match="no kernels"):
        choose_device("cuda")


@pytest.mark.parametrize(
    ("capabilities", "architectures", "expected"),
    [
        ([(8, 6)], ["sm_80"], "cuda"),
        ([(12, 0)], ["sm_90", "sm_100"], "cpu"),
        ([(12, 0)], ["sm_90", "compute_90"], "cuda"),
        ([(6, 1), (9, 0)], ["sm_90a"], "cuda:1"),
    ],
)
def test_auto_chooses_the_first_supported_card(
    capabilities, architectures, expected, install_cards
):
    install_cards(*capabilities, architectures=architectures)
    assert choose_device() == torch.device(expected)


def test_an_mps_tensors_device_is_accepted(monkeypatch):
    monkeypatch.setattr(devices, "list_devices", lambda: ["mps", "cpu"])
    assert choose_device(torch.device("mps", 0)) == choose_device() == torch.device("mps")


def test_failed_allocations_are_recognized():
    with pytest.raises(RuntimeError) as raised:
        torch.empty(1 << 60, dtype=torch.uint8)
    assert is_out_of_memory(raised.value)
    assert is_out_of_memory(RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)"))
    assert not is_out_of_memory(RuntimeError("shapes cannot be multiplied"))


@pytest.mark.parametrize(
    ("capabilities", "inference_dtype", "training_dtype"),
    [
        ([], torch.float32, torch.float32),
        (["avx512_bf16"], torch.float32, torch.bfloat16),
        (["avx512_bf16", "amx_tile"], torch.bfloat16, torch.bfloat16),
    ],
)
def test_a_cpus_default_precision(capabilities, inference_dtype, training_dtype, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(capabilities, True))
    assert choose_dtype(torch.device("cpu")) == inference_dtype
    assert choose_dtype(torch.device("cpu"), training=True) == training_dtype


@pytest.mark.parametrize("method", [name for name in METHODS if METHODS[name].bfloat16])
def test_bfloat16_is_close_to_float32(method, photo, painting):
    pair = photo.resize((32, 32)), painting.resize((32, 32))
    expected = run_method(*pair, method)
    for accelerate in True, False:
        actual = run_method(*pair, method, precision="bfloat16", accelerate=accelerate)
        assert 0 < compute_mean_error(actual, expected) < 8
