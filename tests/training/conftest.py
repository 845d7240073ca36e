from dataclasses import replace

import pytest

from gramstyle import samples
from gramstyle.training import RECIPES


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """A directory with three small images in a subdirectory."""
    directory = tmp_path_factory.mktemp("images")
    (directory / "nested").mkdir()
    for name in "astronaut", "coffee", "durer-lion":
        samples.square(name, 64).save(directory / "nested" / f"{name}.JPG")
    return directory


@pytest.fixture(scope="session")
def make_recipe():
    """Returns a preset at the smallest size."""

    def make(model="compact", preset="default", **changes):
        small = {"steps": 4, "batch": 2, "crop": 32, "regression_crops": 0}
        return replace(RECIPES[model][preset], **small | changes)

    return make
