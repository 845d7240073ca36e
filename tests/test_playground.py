import io
import os
import socket
import subprocess
import sys
import time

import nbformat
import numpy as np
import pytest
import torch
from browser import open_page, requires_browser
from nbformat.v4 import new_code_cell, new_notebook
from PIL import Image
from playwright.sync_api import expect

from gramstyle import samples
from gramstyle.course.playground import Playground, controls


def encode_png(image):
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


@pytest.fixture
def playground(tmp_path, monkeypatch):
    monkeypatch.setattr(controls, "PREVIEW_PIXELS", 96 * 96)
    return Playground(torch.device("cpu"), tmp_path)


@pytest.mark.parametrize(
    ("control", "value"),
    [
        ("content", "chelsea"),
        ("style", "durer-lion"),
        ("second_style", "durer-lion"),
        ("method", "uncorrelated"),
        ("strength", 0.4),
        ("stroke_scale", 2),
        ("preserve_color", True),
        ("refinement_steps", 5),
    ],
)
def test_each_control_changes_the_image(playground, control, value):
    before = bytes(playground.image.value)
    getattr(playground, control).value = value
    assert 'role="status"' in playground.status.value
    assert bytes(playground.image.value) != before


def test_uploads_keep_the_other_choices_and_each_other(playground, photo, painting):
    playground.second_style.value = "durer-lion"
    playground.add_upload(playground.content, "image.png", encode_png(photo))
    playground.add_upload(playground.style, "image.png", encode_png(painting))
    assert playground.content.value == "uploaded: image.png"
    assert playground.style.value == "uploaded: image.png (2)"
    assert playground.second_style.value == "durer-lion"
    playground.strength.value = 0
    assert np.abs(np.asarray(playground.result, float) - np.asarray(photo)).mean() < 2


@pytest.mark.parametrize("method", ["compact", "avatar"])
def test_the_saved_image_is_the_one_shown_at_full_size(playground, tmp_path, method):
    content = samples.whole("chelsea", 1200)
    playground.add_upload(playground.content, "large.png", encode_png(content))
    playground.method.value = method
    playground.save_button.click()
    playground.output_long_side.value = 512
    playground.save_button.click()
    full, small = (Image.open(path) for path in sorted(tmp_path.iterdir()))
    assert full.size == content.size and small.size == (512, 341)
    shown = np.asarray(playground.result, float)
    for saved in full, small:
        reduced = saved.resize(playground.result.size, Image.Resampling.LANCZOS)
        # The upscaler sharpens the image. Stylizing again at full size gives about 0.8.
        assert np.corrcoef(shown.ravel(), np.ravel(reduced))[0, 1] > 0.94


def test_a_refusal_hides_the_previous_image(playground):
    playground.second_style.value = "durer-lion"
    playground.method.value = "swap"
    assert 'role="alert"' in playground.status.value and "cannot mix" in playground.status.value
    assert playground.image.layout.visibility == "hidden" and playground.save_button.disabled
    playground.method.value = "compact"
    assert playground.image.layout.visibility == "visible" and not playground.save_button.disabled


def test_an_unreadable_upload_is_named_as_text(playground):
    playground.add_upload(playground.content, "<b>.jpg", b"text")
    assert "&lt;b&gt;.jpg: not an image" in playground.status.value
    assert playground.content.value == "red-panda"


def test_an_interrupt_is_reported(playground, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(controls, "stylize", interrupt)
    playground.strength.value = 0.5
    assert "Interrupted" in playground.status.value


@pytest.fixture
def lab_url(tmp_path):
    """The URL of a notebook that shows the playground, in a JupyterLab of its own."""
    source = "from gramstyle.course.playground import Playground\nPlayground('cpu').view"
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook = new_notebook(cells=[new_code_cell(source)], metadata={"kernelspec": kernel})
    nbformat.write(notebook, tmp_path / "playground.ipynb")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    token = os.urandom(16).hex()
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    command += [f"--port={port}", f"--IdentityProvider.token={token}", "--expose-app-in-browser"]
    command += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    directories = {
        f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "DATA", "RUNTIME")
    }
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | directories) as server:
        try:
            while not list(tmp_path.glob("RUNTIME/jpserver-*.json")) and server.poll() is None:
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/lab/tree/playground.ipynb?token={token}"
        finally:
            server.terminate()


@requires_browser
def test_in_jupyterlab_with_a_25_megabyte_photograph(lab_url, tmp_path):
    expect.set_options(timeout=120_000)
    noise = np.random.default_rng(0).integers(0, 256, (3000, 4000, 3), np.uint8)
    photo = Image.blend(
        samples.whole("chelsea", 64).resize((4000, 3000)), Image.fromarray(noise), 0.3
    )
    photo.save(tmp_path / "phone.jpg", quality=100, subsampling=0)
    assert (tmp_path / "phone.jpg").stat().st_size > 25e6
    (tmp_path / "empty.jpg").touch()

    def upload(name):
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Upload content").click()
        chooser.value.set_files(tmp_path / name)

    with open_page(1366, 768) as page:
        page.goto(lab_url)
        expect(page.get_by_text("Python 3 (ipykernel) | Idle")).to_be_visible()
        page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
        expect(page.get_by_text("compact at strength 1.00")).to_be_visible()
        image = page.locator("img.widget-image")
        previous_source = image.get_attribute("src")
        page.locator(".widget-slider", has_text="Strength").get_by_role("slider").press("ArrowLeft")
        expect(page.get_by_text("compact at strength 0.95")).to_be_visible()
        expect(image).not_to_have_attribute("src", previous_source)

        upload("empty.jpg")
        expect(page.get_by_role("alert").filter(has_text="empty.jpg")).to_be_in_viewport()
        page.screenshot(path=tmp_path / "error.png")
        upload("phone.jpg")
        expect(image).to_have_js_property("naturalWidth", 591)
        page.get_by_label("Saved long side").select_option(label="1024 px")
        page.get_by_role("button", name="Save full size").click()
        expect(page.get_by_text("Saved results")).to_be_in_viewport()
        page.screenshot(path=tmp_path / "saved.png")
    assert Image.open(tmp_path / "results" / "playground-1.png").size == (1024, 768)
