"""Published architectures with random weights."""

import importlib.util
import sys
import types
from pathlib import Path
from unittest import mock

import torch


def big_lama():
    """The network from spandrel, which is installed without its dependencies."""
    package = importlib.util.find_spec("spandrel")
    assert package, "install the network first: pip install --no-deps spandrel==0.4.2"
    path = Path(package.origin).parent / "architectures" / "LaMa" / "__arch" / "LaMa.py"
    spec = importlib.util.spec_from_file_location("lama", path)
    module = importlib.util.module_from_spec(spec)
    unused = {  # The file imports these, but the network never calls them.
        "torchvision.transforms.functional": types.SimpleNamespace(InterpolationMode=None, rotate=None),
        "spandrel.util": types.SimpleNamespace(store_hyperparameters=lambda: lambda cls: cls),
    }
    with mock.patch.dict(sys.modules, unused):
        spec.loader.exec_module(module)
    return _calibrated(module.LaMa(in_nc=4), *image_and_mask(2, 128, 128))


def image_and_mask(batch, height, width):
    return torch.rand(batch, 3, height, width), (torch.rand(batch, 1, height, width) > 0.5).float()


def fnet(**config):
    import transformers

    return _Outputs(
        transformers.FNetModel(transformers.FNetConfig(**config)), "last_hidden_state", "pooler_output"
    )


def upernet(depths=(3, 3, 9, 3), widths=(96, 192, 384, 768), **config):
    import transformers

    stages = ["stage1", "stage2", "stage3", "stage4"]
    backbone = transformers.ConvNextConfig(
        depths=list(depths), hidden_sizes=list(widths), out_features=stages
    )
    config = transformers.UperNetConfig(backbone_config=backbone, use_auxiliary_head=False, **config)
    network = _Outputs(transformers.UperNetForSemanticSegmentation(config), "logits")
    return _calibrated(network, torch.randn(4, 3, 128, 128))


def vit(**config):
    import transformers

    network = transformers.ViTModel(transformers.ViTConfig(**config))
    return _Outputs(network, "last_hidden_state", "pooler_output")


def llama(**config):
    import transformers

    config = transformers.LlamaConfig(use_cache=False, **config)
    return _Outputs(transformers.LlamaForCausalLM(config), "logits")


def _calibrated(network, *inputs):
    """Fit the BatchNorm statistics. Otherwise deep paths fade, and any comparison passes."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        network.train()(*inputs)
    return network.eval()


class _Outputs(torch.nn.Module):
    def __init__(self, network, *names):
        super().__init__()
        self.network, self.names = network, names
        self.eval()

    def forward(self, x):
        outputs = self.network(x)
        return tuple(outputs[name] for name in self.names)
