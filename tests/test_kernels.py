"""The accelerated layers, moments and updates against their stock equivalents."""

import copy
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import assert_relatively_close
from hypothesis import example, given
from hypothesis import strategies as st

from gramstyle import iterative
from gramstyle.affine import Affine
from gramstyle.kernels import accelerate, compilation, descent, workers
from gramstyle.kernels.folding import FoldedAffine
from gramstyle.kernels.layers import convolve_reflected, pad_channels_last
from gramstyle.kernels.moments import compute_moments
from gramstyle.kernels.vectors import LANES
from gramstyle.layers import ConvLayer
from gramstyle.moments import Moments
from gramstyle.networks.compact import SubpixelConv

modes = st.sampled_from(["reflect", "zeros", "upsample"])
sides, channel_counts = st.integers(2, 23), st.integers(1, 70)


def create_conv(*arguments, trainable=False, layer_type=ConvLayer, **options):
    conv = layer_type(*arguments, **options).requires_grad_(trainable)
    conv.initialize()
    torch.nn.init.normal_(conv.bias)
    return conv


@given(modes, channel_counts, channel_counts, st.integers(0, 3), sides, sides, st.booleans())
@example("reflect", 64, 64, 2, 250, 110, True)
@example("reflect", 3, 64, 2, 50, 77, False)
@example("reflect", 64, 3, 2, 50, 77, False)
def test_any_shape_is_convolved_exactly(
    mode, in_channels, out_channels, count, height, width, pool
):
    conv = create_conv(in_channels, out_channels, mode, relu=height % 3 > 0)
    x = torch.randn(count, in_channels, height + 2, width + 1)[..., 2:, :-1]
    expected = copy.deepcopy(conv).double()(x.double(), pool)
    torch.testing.assert_close(accelerate(conv)(x, pool).double(), expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["winograd", "torch"])
@given(modes, st.sampled_from([(3, 64), (64, 64), (64, 3)]), st.integers(1, 3), sides, sides)
@example("reflect", (64, 64), 2, 125, 55)
def test_gradients_match_the_stock_layers(dtype, mode, channels, count, height, width):
    conv = create_conv(*channels, mode, relu=height > 100, trainable=True).to(dtype)
    x = torch.randn(count, channels[0], height, width, dtype=dtype, requires_grad=True)
    outputs = accelerate(conv)(x), conv(x)
    assert_relatively_close(*outputs)
    gradients = (torch.autograd.grad(y.square().sum(), [x, *conv.parameters()]) for y in outputs)
    for actual, expected in zip(*gradients, strict=True):
        assert_relatively_close(actual, expected)


@pytest.mark.parametrize("stride", [1, 2])
def test_edge_repair_equals_reflection_padding(stride):
    conv, x = create_conv(20, 3, stride=stride, relu=False), torch.randn(1, 20, 250, 231)
    assert_relatively_close(convolve_reflected(x, conv.weight, conv.bias, stride), conv(x))


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_padding_keeps_the_channels_last_layout(mode):
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    padded = pad_channels_last(x, mode)
    assert torch.equal(padded, F.pad(x, [1] * 4, mode))
    assert padded.is_contiguous(memory_format=torch.channels_last)


def test_a_prepared_kernel_is_never_stale():
    stock, x = create_conv(8, 8, trainable=True), torch.randn(1, 8, 8, 8)
    fast = accelerate(stock).requires_grad_(False)
    fast(x)
    fast.requires_grad_(True)(x).sum().backward()
    torch.optim.Adam(stock.parameters(), lr=0.1, fused=True).step()
    assert_relatively_close(fast.requires_grad_(False)(x), stock(x))
    fast.weight.mul_(-1)
    assert_relatively_close(fast(x), stock(x))


@given(modes, st.booleans(), st.sampled_from([1, 3]), st.sampled_from([32, 35]))
def test_folding_is_exact(mode, is_diagonal, kernel_size, channel_count):
    kernel_size = 3 if mode == "upsample" else kernel_size
    conv = create_conv(channel_count, 8, mode, kernel_size=kernel_size)
    x, offset = torch.randn(1, channel_count, 40, 37), torch.randn(1, channel_count)
    matrix = torch.randn(1, channel_count, *[channel_count] * (not is_diagonal))
    actual = FoldedAffine(matrix, offset).then(accelerate(conv), x)
    assert_relatively_close(actual, conv(Affine(matrix, offset)(x)))


def test_a_reparameterized_layer_is_folded():
    conv, x = create_conv(4, 13, layer_type=SubpixelConv), torch.randn(1, 4, 54, 42)
    parameters = torch.randn(2, 1, 4)
    actual = FoldedAffine(*parameters).then(accelerate(conv), x)
    assert_relatively_close(actual, conv(Affine(*parameters)(x)))


@given(st.booleans(), st.sampled_from([3, 5]), sides)
def test_a_folded_map_is_added_in_place(is_diagonal, channel_count, width):
    x, other = torch.randn(2, 2, channel_count, 4, width)
    matrix = torch.randn(2, channel_count, *[channel_count] * (not is_diagonal))
    parameters = matrix, torch.randn(2, channel_count)
    expected = other + Affine(*parameters)(x)
    assert_relatively_close(FoldedAffine(*parameters).add_to(other, x), expected)


def test_the_thread_count_does_not_change_results(monkeypatch):
    conv, x = accelerate(create_conv(64, 280)), torch.randn(2, 64, 40, 45)
    expected, moments = conv(x), compute_moments(x)
    for count in 3, 20:
        monkeypatch.setattr(workers, "choose_thread_count", lambda _, count=count: count)
        assert torch.equal(conv(x), expected)
        torch.testing.assert_close(compute_moments(x).covariance, moments.covariance)


def test_concurrent_callers_are_independent():
    conv, batch = accelerate(create_conv(64, 64)), torch.randn(8, 64, 60, 60)
    with ThreadPoolExecutor(4) as executor:
        assert torch.equal(torch.cat(list(executor.map(conv, batch.split(1)))), conv(batch))


def test_a_thread_can_convolve_after_the_main_thread_has_ended():
    code = """
import threading, torch
from gramstyle.kernels.layers import ConvLayer, FastConvLayer
def convolve():
    threading.main_thread().join()
    torch.set_num_threads(2)
    print(tuple(FastConvLayer(ConvLayer(64, 64))(torch.zeros(1, 64, 96, 96)).shape))
threading.Thread(target=convolve).start()
"""
    assert b"(1, 64, 96, 96)" in subprocess.check_output([sys.executable, "-c", code])


def test_a_workers_exception_reaches_the_caller():
    with pytest.raises(MemoryError):
        workers.run_in_parallel([list, lambda: workers.empty(1 << 50)])


@pytest.mark.parametrize("pool", [False, True])
@pytest.mark.parametrize("in_channels", [3, 8])
def test_the_relu_propagates_nan(pool, in_channels):
    x = torch.randn(1, in_channels, 12, 12)
    x[0, 2, 5, 7] = torch.nan
    assert accelerate(create_conv(in_channels, 8))(x, pool).isnan().any()


def test_backward_frees_the_transformed_kernels():
    conv = accelerate(create_conv(128, 128, trainable=True))
    x = torch.randn(1, 128, 6, 6, requires_grad=True)
    conv(x).sum().backward()
    tracemalloc.start()  # it traces NumPy arrays, and a transformed kernel is one of 4 MiB
    losses = [conv(x).sum() for _ in range(4)]
    for loss in losses:
        loss.backward()
    current_bytes, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert current_bytes < 4 << 20 < peak_bytes


@pytest.mark.parametrize("channels", [(64, 64), (3, 64), (64, 3)])
def test_a_wrong_channel_count_is_refused(channels):
    with pytest.raises(RuntimeError, match=f"{channels[0]} channels"):
        accelerate(create_conv(*channels))(torch.zeros(1, 5, 12, 12))


@given(st.sampled_from([3, 20, 32, 67, 96]), sides, sides, st.booleans(), st.booleans())
@example(515, 40, 33, True, False)
@example(20, 330, 331, True, True)
def test_moments_of_a_strided_window_with_a_large_mean(count, height, width, is_weighted, diagonal):
    x = torch.randn(2, height + 1, width + 3, count).add(300).permute(0, 3, 1, 2)[..., 1:, 3:]
    weights = torch.rand(2, 1, height, width) + 0.01
    weights[:, :, : height // 2] = 0
    actual = compute_moments(x, weights if is_weighted else None, diagonal=diagonal)
    weights = (weights if is_weighted else torch.ones_like(weights)).flatten(1).double().numpy()
    for index, rows in enumerate(x.flatten(2).double().numpy()):
        assert actual.count[index] == pytest.approx(weights[index].sum(), rel=1e-5)
        np.testing.assert_allclose(
            actual.mean[index], np.average(rows, 1, weights[index]), rtol=1e-5
        )
        expected = np.cov(rows, aweights=weights[index], bias=True)
        expected = expected.diagonal() if actual.is_diagonal else expected
        np.testing.assert_allclose(actual.covariance[index], expected, atol=2e-4)


def test_an_empty_region_has_finite_moments():
    moments = compute_moments(torch.randn(1, 64, 20, 20), torch.zeros(1, 1, 20, 20))
    assert moments.count < 1e-6 and not moments.covariance.any() and not moments.mean.any()


def test_the_cache_file_depends_on_the_vector_width(monkeypatch):
    index_paths = set()
    for lane_count in 8, 16:
        monkeypatch.setattr(compilation, "LANES", lane_count)
        index_paths.add(compilation.compile_kernel(lambda: 0)._cache._cache_file._index_path)
    assert len(index_paths) == 2


@given(st.sampled_from(["reflect", "zeros"]), st.sampled_from([1, 2]), channel_counts, sides, sides)
def test_convolutions_from_and_to_rgb(mode, stride, channel_count, height, width):
    for channels in (3, channel_count), (channel_count, 3):
        conv = create_conv(*channels, mode, stride=stride, relu=height % 2 > 0)
        x = torch.randn(2, channels[0], height, width)
        torch.testing.assert_close(accelerate(conv)(x), conv(x), atol=2e-4, rtol=0)


@pytest.mark.parametrize("in_channels", [3, 16])
def test_channels_are_appended_without_a_copy(in_channels):
    conv, x, extra = (
        create_conv(in_channels, 64),
        torch.randn(2, in_channels, 9, 8),
        torch.randn(2, 3, 9, 8),
    )
    fast, expected = accelerate(conv), torch.cat([conv(x), extra], 1)
    actual = fast(x, extra=extra)
    assert actual.stride(3) % LANES == 0  # the convolution's own buffer
    following = create_conv(64, 20)
    assert_relatively_close(accelerate(following)(actual[:, :64]), following(expected[:, :64]))
    assert_relatively_close(actual, expected)
    assert_relatively_close(compute_moments(actual).gram, Moments.of(expected).gram)
    for next_conv in create_conv(67, 3), create_conv(67, 20):
        assert_relatively_close(accelerate(next_conv)(actual), next_conv(expected))


@pytest.mark.parametrize("position_count", [40, 600], ids=["singular", "regular"])
@pytest.mark.parametrize(("eta", "weight"), [(0.01, 0.01), (0.01, 30.0), (None, 1.0), (0.01, 0.0)])
def test_the_factored_descent_equals_the_stock_one(position_count, eta, weight):
    content, style = torch.randn(2, 1, 200, 1, position_count).relu()
    content[:, 5] = 0
    problem = Moments.of(content).gram, Moments.of(1.5 * style).gram, torch.tensor([weight])
    expected = iterative.solve_descent(*(x.double() for x in problem), 6, eta).float()
    actual = descent.solve_descent(*problem, 6, eta)
    assert_relatively_close(actual @ content[:, :, 0], expected @ content[:, :, 0], 1e-4)


@pytest.mark.parametrize("has_openmp", [True, False])
def test_calls_run_concurrently(has_openmp, monkeypatch, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    if not has_openmp:
        monkeypatch.setattr(workers, "_find_openmp_entry", lambda: None)
    barrier, indices = threading.Barrier(2, timeout=60), []
    workers.run_in_parallel([lambda: indices.append(barrier.wait())] * 2)
    assert sorted(indices) == [0, 1]
