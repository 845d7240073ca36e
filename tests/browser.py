"""A Chromium page for the tests of the playground and the web edition."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

BROWSER_PATH = shutil.which("chromium") or shutil.which("google-chrome")
BROWSER_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
requires_browser = pytest.mark.skipif(
    not BROWSER_PATH and not os.environ.get("CI"), reason="needs Chromium on PATH"
)


@contextmanager
def open_page(width, height, **options):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER_PATH, args=BROWSER_FLAGS)
        page = browser.new_page(viewport={"width": width, "height": height}, **options)
        page.set_default_timeout(120_000)
        yield page
