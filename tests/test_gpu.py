"""Stylization on a real GPU. Each test is skipped without the device that it needs."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import HALVES, assert_relatively_close, compute_mean_error, run_method

import gramstyle
from gramstyle import benchmark, iterative, samples, stylize, stylize_many
from gramstyle.kernels import accelerate, descent, graphs
from gramstyle.layers import ConvLayer
from gramstyle.methods import METHODS, Method
from gramstyle.methods.palette import fit_color_table
from gramstyle.moments import Moments
from gramstyle.networks import devices
from gramstyle.pipeline import tiling

AVAILABLE_DEVICES = devices.list_devices()
GPU = torch.device(AVAILABLE_DEVICES[0])
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(GPU.type == "cpu", reason="needs CUDA or MPS")]
requires_cuda = pytest.mark.skipif(GPU.type != "cuda", reason="needs CUDA")


@pytest.fixture(autouse=True)
def enable_graphs(monkeypatch):
    monkeypatch.setenv(graphs.SWITCH_VARIABLE, "1")


@pytest.fixture(scope="module")
def pair():
    content = samples.square("golden-temple-day", 160).resize((150, 120))
    return content, samples.square("van-gogh-cafe-terrace", 128)


def get_options(method):
    """Return options under which rounding errors are not amplified by the iterations."""
    paper_options = {"n_upd": 4, "n_iter": 1, "lambdas": (30, 3, 0.3, 0.03)}
    return {"gatys": {"steps": 3}, "iterative-paper": paper_options}.get(method, {})


def create_problem(seed, batch_size=1):
    features = torch.randn(2, batch_size, 67, 20, 20, generator=torch.manual_seed(seed)).relu()
    return Moments.of(features[0]).gram, Moments.of(2 * features[1]).gram, torch.ones(batch_size)


def test_auto_chooses_the_gpu_and_a_tensors_device_is_accepted():
    assert devices.choose_device().type == GPU.type
    assert devices.choose_device(torch.zeros(1, device=GPU).device).type == GPU.type


@pytest.mark.parametrize("accelerated", [True, False], ids=["accelerated", "stock"])
@pytest.mark.parametrize("method", METHODS)
def test_float32_agrees_with_the_cpu(method, accelerated, pair, monkeypatch):
    monkeypatch.setenv(graphs.SWITCH_VARIABLE, "0")  # the other tests use graphs
    options = get_options(method) | {"accelerate": accelerated}
    actual = run_method(*pair, method, device=GPU, **options)
    assert compute_mean_error(actual, run_method(*pair, method, **options)) < 1


@pytest.mark.parametrize("method", [name for name in METHODS if METHODS[name].masks])
def test_masks_mixing_and_strength_agree_with_the_cpu(method, pair, other_painting):
    arguments = pair[0], [pair[1], other_painting], method, 0.7
    options = get_options(method) | {"content_mask": HALVES, "style_mask": [HALVES, HALVES.T]}
    actual = run_method(*arguments, device=GPU, **options)
    assert compute_mean_error(actual, run_method(*arguments, **options)) < 1


@pytest.mark.parametrize(
    "options",
    [
        {"stroke_scale": 1.5},
        {"preserve_color": True},
        {"output_long_side": 1200},
        {"refinement_steps": 2},
    ],
    ids=str,
)
def test_the_common_options_agree_with_the_cpu(options, pair):
    actual = run_method(*pair, "iterative", device=GPU, **options)
    assert compute_mean_error(actual, run_method(*pair, "iterative", **options)) < 2


@pytest.mark.parametrize("method", [name for name in METHODS if METHODS[name].bfloat16])
def test_the_default_precision_is_close_to_float32(method, pair):
    actual = stylize(*pair, method, device=GPU, **get_options(method))
    expected = run_method(*pair, method, device=GPU, **get_options(method))
    assert compute_mean_error(actual, expected) < 8


@pytest.mark.parametrize("method", [name for name in METHODS if METHODS[name].batched])
def test_a_batch_equals_single_images(method, pair, photo):
    contents, options = [pair[0], photo, photo.resize(pair[0].size)], get_options(method)
    results = stylize_many(contents, pair[1], method, device=GPU, precision="float32", **options)
    for content, actual in zip(contents, results, strict=True):
        expected = run_method(content, pair[1], method, device=GPU, **options)
        assert compute_mean_error(actual, expected) < 1


def test_tiling_is_used_only_beyond_the_memory_budget(pair, monkeypatch):
    assert len(tiling.plan_tiles(torch.zeros(1, device=GPU).expand(1, 3, 768, 768), 96, 8, 64)) == 1
    expected = run_method(*pair, "adain", device=GPU)
    monkeypatch.setattr(devices, "get_pixel_budget", lambda device: 80 * 80)
    assert compute_mean_error(run_method(*pair, "adain", device=GPU), expected) < 0.1


@pytest.mark.parametrize("mode", ["reflect", "zeros", "upsample"])
def test_a_layer_and_its_gradient_are_computed_in_true_float32(mode):
    conv, x = ConvLayer(64, 64, mode, relu=False), torch.randn(2, 64, 33, 40, requires_grad=True)
    conv.initialize()
    expected = conv(x)
    (expected_gradient,) = torch.autograd.grad(expected.square().sum(), x)
    with devices.isolate_torch_state(GPU):
        actual = accelerate(conv.requires_grad_(False).to(GPU))(x.to(GPU))
        (gradient,) = torch.autograd.grad(actual.square().sum(), x)
    assert_relatively_close(actual.cpu(), expected, 5e-5)  # TF32's error is about 3e-4
    assert_relatively_close(gradient, expected_gradient, 5e-5)


def test_the_hosts_autocast_and_default_device_are_ignored(pair):
    expected = run_method(*pair, "compact", device=GPU)
    with torch.autocast(GPU.type), torch.device(GPU):
        assert compute_mean_error(run_method(*pair, "compact", device=GPU), expected) < 0.05


@requires_cuda
def test_the_hosts_tf32_setting_is_suspended_and_restored(pair, request):
    expected = run_method(*pair, "wct", device=GPU)
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("high")
    assert compute_mean_error(run_method(*pair, "wct", device=GPU), expected) < 0.01
    assert torch.get_float32_matmul_precision() == "high" and torch.backends.cudnn.allow_tf32


@requires_cuda
@pytest.mark.parametrize("eta", [None, 0.01])
@pytest.mark.parametrize("batch_size", [1, 3])
def test_one_graph_solves_every_problem_of_a_shape(eta, batch_size):
    problems = [[x.to(GPU) for x in create_problem(seed, batch_size)] for seed in range(3)]
    graphs._capture_graph.cache_clear()
    results = [descent.solve_descent(*problem, 5, eta) for problem in problems]
    assert graphs._capture_graph.cache_info().misses == 1
    for problem, actual in zip(problems, results, strict=True):
        assert_relatively_close(actual, iterative.solve_descent(*problem, 5, eta), 1e-3)


@requires_cuda
def test_the_palette_fit_is_replayed_correctly():
    for source, target in torch.rand(2, 2, 3, 2048):
        arguments = source.to(GPU), target.square().to(GPU), 0.6
        actual = graphs.run_graphed(fit_color_table, *arguments)
        assert_relatively_close(actual.cpu(), fit_color_table(source, target.square(), 0.6), 1e-2)


@requires_cuda
@pytest.mark.parametrize("method", [m for m in METHODS if m not in ("wct", "avatar", "gatys")])
def test_a_method_never_waits_for_the_device(method, pair, monkeypatch):
    style, apply_method = gramstyle.Style(pair[1]), Method.apply
    stylize(pair[0], style, method, device=GPU)  # uploads the weights and captures the graphs

    def apply_without_synchronizing(*arguments):
        with warnings.catch_warnings(action="ignore"):  # the debug mode is a prototype
            torch.cuda.set_sync_debug_mode("error")
        try:
            return apply_method(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Method, "apply", apply_without_synchronizing)
    assert stylize(pair[0], style, method, device=GPU).size == pair[0].size


@requires_cuda
def test_threads_share_graphs_safely(pair):
    contents = [pair[0].rotate(angle) for angle in (0, 10, 20, 30)] * 2

    def run_on_gpu(content):
        return run_method(content, pair[1], "iterative-photo", device=GPU)

    expected = list(map(run_on_gpu, contents))
    with ThreadPoolExecutor(4) as executor:
        assert max(map(compute_mean_error, executor.map(run_on_gpu, contents), expected)) < 0.1


@requires_cuda
def test_the_benchmark_runs():
    assert benchmark.time_methods([64], GPU, 1, ["compact", "stock AdaIN"]).seconds.notna().all()
    assert benchmark.time_batches(64, GPU, 1, ["compact"], 2).seconds.notna().all()
    assert benchmark.ladder(64, GPU, 1).seconds.notna().all()
    assert benchmark.breakdown(64, GPU).shape == (4, 3)
