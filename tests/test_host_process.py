"""The library neither depends on nor changes the state of the process that imports it."""

import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import HALVES, compute_mean_error, run_method

import gramstyle
from gramstyle import InputError, Style
from gramstyle.methods import METHODS
from gramstyle.networks.devices import isolate_torch_state
from gramstyle.pipeline import style as style_module


def run_python(code, **environment):
    result = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result


@contextmanager
def use_default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def test_imports_are_lazy_and_change_no_process_state():
    run_python("""
import os, sys
import gramstyle, gramstyle.methods.plugins
gramstyle.methods.format_options_table()
assert "torch" not in sys.modules
import torch
from PIL import Image
def get_state():
    return dict(os.environ), Image.MAX_IMAGE_PIXELS, torch.get_rng_state().tolist()
before = get_state()
torch.set_default_dtype(torch.float64)
import gramstyle.literal, gramstyle.losses
image = Image.radial_gradient("L").resize((32, 32))
gramstyle.stylize(image, image, "compact", accelerate=False, device="cpu")
assert not {"numba", "matplotlib", "pandas", "IPython"} & set(sys.modules)
gramstyle.stylize(image, image, "compact", device="cpu")
assert get_state() == before
""")


@pytest.mark.parametrize("method", METHODS)
def test_results_do_not_depend_on_torch_modes(method, photo, painting):
    pair = photo.resize((32, 32)), painting.resize((32, 32))
    options = {"content_mask": HALVES, "style_mask": HALVES} if METHODS[method].masks else {}
    options |= {"steps": 2} if method == "gatys" else {}
    with use_default_dtype(torch.float64), torch.autocast("cpu"), torch.inference_mode():
        with torch.device("meta"):
            actual = run_method(*pair, method, **options)
        assert torch.is_autocast_enabled("cpu") and torch.is_inference_mode_enabled()
    random_state = torch.get_rng_state()
    assert actual == run_method(*pair, method, **options)
    assert torch.equal(random_state, torch.get_rng_state())


def test_float32_precision_is_restored_by_the_last_user(request):
    matmul, cpu = torch.backends.mkldnn.matmul, torch.device("cpu")
    request.addfinalizer(lambda: setattr(matmul, "fp32_precision", "none"))
    matmul.fp32_precision = "bf16"
    first, second = isolate_torch_state(cpu), isolate_torch_state(cpu)
    with ThreadPoolExecutor(1) as other_thread:
        with first:
            other_thread.submit(second.__enter__).result()
        assert matmul.fp32_precision == "ieee"
        other_thread.submit(second.__exit__, None, None, None).result()
    assert matmul.fp32_precision == "bf16"


def test_threads_can_share_a_style(photo, painting):
    style = Style(painting)
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(lambda _: run_method(photo, style, "compact"), range(8)))
    assert results == [run_method(photo, painting, "compact")] * 8


@pytest.mark.skipif(sys.platform != "linux", reason="forking is unsafe on other systems")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_forked_process_can_stylize(photo, painting):
    arguments, thread_count = (
        (photo.resize((256, 256)), painting, "compact"),
        torch.get_num_threads(),
    )
    torch.set_num_threads(2)
    try:
        run_method(*arguments)
        child = multiprocessing.get_context("fork").Process(target=run_method, args=arguments)
        child.start()
        child.join(timeout=120)
        child.kill()
    finally:
        torch.set_num_threads(thread_count)
    assert child.exitcode == 0


def test_a_used_style_can_be_pickled(photo, painting):
    style = Style(painting, np.int64(48), HALVES)
    expected = run_method(photo, style, "compact", content_mask=HALVES)
    restored = pickle.loads(pickle.dumps(style))
    assert run_method(photo, restored, "compact", content_mask=HALVES) == expected


def test_a_loaded_model_is_private_and_usable_as_weights(photo, painting):
    expected, model = run_method(photo, painting, "adain"), gramstyle.load("adain")
    assert run_method(photo, painting, "adain", weights=model) == expected
    model.decoder.get_conv("relu1_1").bias.data += 0.1  # `data` bypasses the version counter
    assert compute_mean_error(run_method(photo, painting, "adain", weights=model), expected) > 15
    assert run_method(photo, painting, "adain") == expected
    with pytest.raises(InputError, match="'compact' needs a Compact, not Control"):
        run_method(photo, painting, "compact", weights=model)


def test_running_out_of_memory_names_the_style(photo, painting, tmp_path, monkeypatch):
    painting.save(path := tmp_path / "large.png")
    monkeypatch.setattr(style_module, "shrink", lambda *_: torch.empty(1 << 60, dtype=torch.uint8))
    with pytest.raises(InputError, match=r"large\.png: out of memory"):
        run_method(photo, path, "compact")


def test_kernels_work_without_a_writable_cache(tmp_path):
    package = tmp_path / "gramstyle"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(gramstyle.__file__).parent, package, ignore=ignore)
    blocked = package / "kernels" / "__pycache__"
    blocked.touch()  # a file in place of a directory also stops the superuser
    code = """
import torch
from gramstyle.kernels.moments import compute_moments
assert abs(compute_moments(torch.ones(1, 32, 4, 4)).mean.sum() - 32) < 1e-4
"""
    directories = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert "NUMBA_CACHE_DIR" in run_python(code, PYTHONPATH=str(tmp_path), **directories).stderr
