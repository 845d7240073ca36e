"""The GPU path, on a simulated device: its results, transfers and synchronizations."""

import pytest
import torch
from helpers import HALVES, compute_mean_error, run_method
from simulated_accelerator import DEVICE, simulate_accelerator

from gramstyle import iterative, stylize_many
from gramstyle.kernels.moments import compute_moments
from gramstyle.methods import METHODS
from gramstyle.methods.palette import fit_color_table
from gramstyle.moments import Moments
from gramstyle.networks import devices
from gramstyle.pipeline.tiling import plan_tiles

# These need an eigendecomposition or L-BFGS, both of which read values on the host.
SYNCHRONIZING_METHODS = ("wct", "avatar", "gatys")
MASKS = {"content_mask": HALVES, "style_mask": HALVES, "strength": 0.7}


@pytest.fixture
def events(monkeypatch):
    monkeypatch.setattr(devices, "list_devices", lambda: ["cpu", "meta"])
    monkeypatch.setattr(devices, "get_pixel_budget", lambda device: 4_000_000)
    with simulate_accelerator() as recorded_events:
        yield recorded_events


@pytest.fixture(scope="module")
def pair(photo, painting):
    return photo.resize((40, 32)), painting.resize((32, 32))


def get_options(method):
    """Return options that keep the simulation quick and the iteration well conditioned."""
    if method == "gatys":
        return {"steps": 2}
    return {"n_upd": 2, "n_iter": 1} if "n_upd" in METHODS[method].options else {}


def select_events(events, *kinds):
    return [event for event in events if event.kind in kinds]


def test_the_simulation_detects_transfers_and_mixed_devices(events):
    x = torch.arange(3.0).to(DEVICE)
    assert float((2 * x).sum()) == 6
    assert [event.kind for event in events] == ["upload", "launch", "launch", "synchronize"]
    with pytest.raises(RuntimeError, match="both device and host"):
        x + torch.ones(3)


@pytest.mark.parametrize("method", METHODS)
def test_results_equal_the_cpus_with_no_round_trip(method, pair, events):
    options = get_options(method) | (MASKS if METHODS[method].masks else {})
    actual = run_method(*pair, method, device=DEVICE, **options)
    assert compute_mean_error(actual, run_method(*pair, method, **options)) < 0.1
    events.clear()  # the first call also uploaded the weights and constants
    run_method(*pair, method, device=DEVICE, **options)
    transfers = select_events(events, "upload", "download")
    assert {event.dtype for event in transfers} == {torch.uint8}
    (download,) = select_events(events, "download")
    if method not in SYNCHRONIZING_METHODS:
        assert not select_events(events[: events.index(download)], "synchronize")


@pytest.mark.parametrize("method", [name for name in METHODS if METHODS[name].batched])
def test_equal_sizes_share_a_batch(method, pair, other_painting, events):
    content, style = pair
    translucent = content.convert("RGBA")
    translucent.putalpha(128)
    contents = [content, content.resize((32, 32)), other_painting.resize(content.size), translucent]
    options = get_options(method) | {"precision": "float32"}
    results = stylize_many(contents, style, method, device=DEVICE, **options)
    uploads = select_events(events, "upload")
    assert max(event.shape[0] for event in uploads if event.dtype == torch.uint8) == 2
    for image, actual in zip(contents, results, strict=True):
        assert compute_mean_error(actual, run_method(image, style, method, **options)) < 0.1


def test_split_covariances_equal_the_stock_ones(events):
    features = torch.randn(2, 5, 96, 128) + 1
    actual = compute_moments(features.to(DEVICE)).covariance.cpu()
    torch.testing.assert_close(actual, Moments.of(features).covariance)


def test_only_images_beyond_the_memory_budget_are_tiled(events):
    fitting, larger = (torch.zeros(1, device=DEVICE).expand(1, 3, 2000, w) for w in (2000, 2400))
    assert len(plan_tiles(fitting, 896, 8, 64)) == 1
    assert len(plan_tiles(larger, 896, 8, 64)) == 4


@pytest.mark.parametrize("eta", [None, 0.01])
def test_the_update_loop_can_be_captured_as_a_graph(eta, events):
    start, target = (torch.eye(8, device=DEVICE)[None] * scale for scale in (1, 2))
    iterative.solve_descent(start, target, torch.ones(1, device=DEVICE), 3, eta)
    assert {event.kind for event in events} == {"launch"}


def test_the_palette_fit_can_be_captured_as_a_graph(events):
    source, target = torch.rand(2, 3, 64).to(DEVICE)
    fit_color_table(source, target, 0.5)
    events.clear()
    fit_color_table(source, target, 0.5)
    assert {event.kind for event in events} == {"launch"}
