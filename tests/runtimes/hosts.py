"""The runtimes as the tests run them: onnxruntime-web in a real browser."""

from graphfix.runtimes import Runtime

from .browser import Browser


def start(name, **options):
    """Raises `NotInstalled`."""
    return (Browser if name == "onnxruntime-web" else Runtime)(name, **options)
