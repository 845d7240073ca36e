import pytest
import torch
from hypothesis import settings

from gramstyle import samples

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def photo():
    return samples.square("astronaut", 64)


@pytest.fixture(scope="session")
def painting():
    return samples.square("van-gogh-cafe-terrace", 64)


@pytest.fixture(scope="session")
def other_painting():
    return samples.square("hokusai-great-wave", 64)
