import pytest

from .support import reseed


@pytest.fixture(autouse=True)
def seeded_operands():
    reseed()
