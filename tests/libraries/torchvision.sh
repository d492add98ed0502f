#!/usr/bin/env bash
# Sweeps torchvision in an environment of its own, as PyPI's does not load beside a CPU build of PyTorch.
# The arguments are those of `python -m tests.libraries torchvision`. The first run installs about 6 GB.
set -euo pipefail
cd "$(dirname "$0")/../.."

environment=build/torchvision
if [ ! -e "$environment/installed" ]; then
    python3 -m venv "$environment"
    "$environment/bin/pip" install --quiet --no-compile -e . torch==2.14.1 torchvision==0.29.1 \
        hypothesis onnxscript pytest
    touch "$environment/installed"
fi
exec "$environment/bin/python" -m tests.libraries torchvision "$@"
