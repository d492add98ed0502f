import pytest


@pytest.fixture(autouse=True)
def in_folder(folder):
    """Each test here works in a folder of its own."""
