"""The structure of the benchmark's tables. No test depends on a duration."""

import pytest
import torch

from gramstyle import InputError, benchmark, timing
from gramstyle.benchmark.report import generate_report
from gramstyle.benchmark.stock_adain import build_stock_adain
from gramstyle.kernels import accelerate
from gramstyle.kernels.moments import compute_moments
from gramstyle.layers import ConvLayer
from gramstyle.methods import METHODS

CPU = torch.device("cpu")


def test_the_report_times_a_plugin_against_stock_adain(tmp_path, request):
    request.addfinalizer(lambda: METHODS.pop("unchanged"))
    (plugin := tmp_path / "plugin.py").write_text(
        "import gramstyle\ngramstyle.register_transform('unchanged', 'relu1_1')(lambda c, s: c)"
    )
    _, table = generate_report([32], ["unchanged"], 1, "cpu", plugins=[plugin])
    assert table.splitlines()[1].split()[:2] == ["unchanged", "32"]
    table = benchmark.time_methods([32], CPU, 1, ["unchanged", "stock AdaIN"], style_side=32)
    assert table.seconds.notna().tolist() == [True, True]


def test_stock_adain_has_the_layers_of_vgg19():
    from torchvision.models.vgg import cfgs, make_layers

    encoder, decoder = build_stock_adain(CPU)
    expected = [parameter.shape for parameter in make_layers(cfgs["E"][:12]).parameters()]
    assert [parameter.shape for parameter in encoder.parameters()] == expected
    assert decoder(encoder(torch.rand(1, 3, 32, 48))).shape == (1, 3, 32, 48)


def test_a_size_above_a_methods_limit_is_a_note():
    assert benchmark.time_methods([1056], CPU, 1, ["gatys"]).note[0] == "over its size limit"


@pytest.mark.parametrize("arguments", [{"sizes": [33]}, {"methods": ["x"]}, {"masks": True}])
def test_invalid_arguments_are_refused(arguments):
    with pytest.raises(InputError):
        next(generate_report(**arguments))


def test_running_out_of_memory_is_a_note():
    result = timing.measure(lambda: torch.empty(1 << 60, dtype=torch.uint8), CPU, 1)
    assert result == {"note": "out of memory"}


def test_the_flop_count_includes_the_compiled_kernels():
    stock, x = ConvLayer(64, 64).requires_grad_(False), torch.randn(1, 64, 60, 60)
    fast = accelerate(stock)
    fast(x)
    direct_count = timing.count_gigaflop(lambda: stock(x))
    assert timing.count_gigaflop(lambda: fast(x)) == pytest.approx(direct_count * 8**2 / (6**2 * 9))
    assert 0.5 < timing.count_gigaflop(lambda: compute_moments(x)) / (2e-9 * 64 * x.numel()) < 0.8
