"""All that needs PyTorch: capturing a model with placeholders, and verifying the result against eager."""

import importlib

_LEAST = "2.9"
_INSTALL = 'Install graphfix with its `torch` extra: pip install "graphfix[torch]", or ".[torch]" in a clone.'


def why_unusable() -> str | None:
    """What is wrong with the installed PyTorch, if anything, and the next step."""
    try:
        version = importlib.import_module("torch").__version__
    except ImportError:
        return f"PyTorch is not installed. {_INSTALL}"
    if version < f"{_LEAST}.dev0":  # Its versions compare as versions.
        return (
            f"PyTorch {version} is older than {_LEAST}. Upgrade it, or export with placeholders and convert "
            "that file."
        )
    return None
