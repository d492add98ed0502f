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


def resnet(**config):
    import transformers

    network = transformers.ResNetForImageClassification(transformers.ResNetConfig(**config))
    return _calibrated(_Outputs(network, "logits"), torch.randn(4, 3, 64, 64))


def convnext(**config):
    import transformers

    config = transformers.ConvNextConfig(layer_scale_init_value=0.5, **config)
    return _Outputs(transformers.ConvNextForImageClassification(config), "logits")


def mobilenet(**config):
    import transformers

    network = transformers.MobileNetV2ForImageClassification(transformers.MobileNetV2Config(**config))
    return _calibrated(_Outputs(network, "logits"), torch.randn(4, 3, 64, 64))


def bert(**config):
    """It takes the tokens and their mask."""
    import transformers

    network = transformers.BertModel(transformers.BertConfig(**config))
    return _Outputs(network, "last_hidden_state", "pooler_output")


def gpt2(**config):
    import transformers

    return _Outputs(
        transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False, **config)), "logits"
    )


def whisper(**config):
    """It takes the spectrogram and the decoder's tokens."""
    import transformers

    config = transformers.WhisperConfig(use_cache=False, **config)
    network = transformers.WhisperForConditionalGeneration(config)
    return _Outputs(network, "logits", keywords=["input_features", "decoder_input_ids"])


def unet(width=32, depth=3):
    return _calibrated(_UNet(3, width, depth), torch.randn(2, 3, 32, 32))


def perturbed(network):
    """With no two parameters alike, as after training. Equal ones would be merged."""
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += torch.randn_like(parameter) * 0.01
    return network


class _UNet(torch.nn.Module):
    def __init__(self, channels, width, depth):
        super().__init__()
        self.first = self.block(channels, width)
        self.inner = self.last = None
        if depth:
            up = torch.nn.ConvTranspose2d(2 * width, width, 2, 2)
            if depth % 2:
                up = torch.nn.Sequential(
                    torch.nn.Upsample(scale_factor=2, mode="bilinear"), torch.nn.Conv2d(2 * width, width, 1)
                )
            self.inner = torch.nn.Sequential(torch.nn.MaxPool2d(2), _UNet(width, 2 * width, depth - 1), up)
            self.last = self.block(2 * width, width)

    @staticmethod
    def block(channels, width):
        convolution = torch.nn.Conv2d(channels, width, 3, padding=1, bias=False)
        return torch.nn.Sequential(convolution, torch.nn.BatchNorm2d(width), torch.nn.ReLU(inplace=True))

    def forward(self, x):
        x = self.first(x)
        return x if self.inner is None else self.last(torch.cat([x, self.inner(x)], 1))


def _calibrated(network, *inputs):
    """Fit the BatchNorm statistics. Otherwise deep paths fade, and any comparison passes."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        network.train()(*inputs)
    return network.eval()


class _Outputs(torch.nn.Module):
    def __init__(self, network, *names, keywords=()):
        super().__init__()
        self.network, self.names, self.keywords = network, names, keywords
        self.eval()

    def forward(self, *inputs):
        outputs = self.network(
            *inputs[len(self.keywords) :], **dict(zip(self.keywords, inputs, strict=False))
        )
        return tuple(outputs[name] for name in self.names)
