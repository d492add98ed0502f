"""All that needs PyTorch: capturing a model with placeholders, and verifying the result against eager."""

import importlib

HOW_TO_INSTALL = (
    'Install graphfix with its `torch` extra: pip install "graphfix[torch]", or ".[torch]" in a clone.'
)


def pytorch_is_installed() -> bool:
    try:
        importlib.import_module("torch")
    except ImportError:
        return False
    return True
