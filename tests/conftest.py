import gc

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("exhaustive", settings.get_profile("quick"), max_examples=1500)


OPTIONAL = {"real_model": "--real-models", "slow_model": "--slow-models", "exhaustive": "--exhaustive"}
"""Tests with one of these markers run only with its flag."""


def pytest_addoption(parser):
    parser.addoption("--slow-models", action="store_true", help="also those to download, or slow to export")
    parser.addoption("--real-models", action="store_true", help="also convert the full-size networks")
    parser.addoption(
        "--exhaustive", action="store_true", help="more examples, and every combination of settings"
    )


def pytest_configure(config):
    settings.load_profile("exhaustive" if config.getoption("--exhaustive") else "quick")
    for marker, flag in OPTIONAL.items():
        config.addinivalue_line("markers", f"{marker}: runs only with {flag}")


def pytest_collection_modifyitems(config, items):
    for marker, flag in OPTIONAL.items():
        if not config.getoption(flag):
            config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(marker)])
            items[:] = [item for item in items if not item.get_closest_marker(marker)]


def pytest_collection_finish():
    """Else the garbage collector spends a tenth of the run on the imports, and on graphs that are in use."""
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)
