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


def pytest_addoption(parser):
    parser.addoption("--real-models", action="store_true", help="also convert the full-size networks")
    parser.addoption("--exhaustive", action="store_true", help="give the property tests many more examples")


def pytest_configure(config):
    settings.load_profile("exhaustive" if config.getoption("--exhaustive") else "quick")
    config.addinivalue_line("markers", "real_model: runs only with --real-models")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--real-models"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("real_model")])
        items[:] = [item for item in items if not item.get_closest_marker("real_model")]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)
