"""Attributes that several of onnxruntime's operators have: those of a window, and an activation's name."""

from collections.abc import Callable, Sequence, Set
from typing import Any, NamedTuple

from graphfix.language import Refusal, Tensor, check, op

from ..elementwise.activations import hardtanh
from .additions import affine, parametric_softplus, scaled_tanh

WINDOW = {"auto_pad", "dilations", "kernel_shape", "pads", "strides"}
CONVOLUTION = WINDOW | {"group"}


def only(attributes: dict[str, Any], known: Set[str]) -> dict[str, Any]:
    """Those that a rule passes on to a standard operator as they are."""
    if unknown := attributes.keys() - known:
        raise Refusal(f"the rule does not take the node's attribute {min(unknown)!r}")
    return attributes


class Activation(NamedTuple):
    function: Callable[..., Tensor]
    parameters: Sequence[str] = ()
    """In the order in which a node lists their values."""


ACTIVATIONS = {
    "Affine": Activation(affine, ["alpha", "beta"]),
    "Celu": Activation(op.Celu, ["alpha"]),
    "Clip": Activation(hardtanh, ["min_val", "max_val"]),
    "Elu": Activation(op.Elu, ["alpha"]),
    "HardSigmoid": Activation(op.HardSigmoid, ["alpha", "beta"]),
    "HardSwish": Activation(op.HardSwish),
    "LeakyRelu": Activation(op.LeakyRelu, ["alpha"]),
    "ParametricSoftplus": Activation(parametric_softplus, ["alpha", "beta"]),
    "Relu": Activation(op.Relu),
    "ScaledTanh": Activation(scaled_tanh, ["alpha", "beta"]),
    "Selu": Activation(op.Selu, ["alpha", "gamma"]),
    "Sigmoid": Activation(op.Sigmoid),
    "Softplus": Activation(op.Softplus),
    "Softsign": Activation(op.Softsign),
    "Tanh": Activation(op.Tanh),
    "ThresholdedRelu": Activation(op.ThresholdedRelu, ["alpha"]),
}


def activated(x: Tensor, name: str, **given: float | None) -> Tensor:
    """No name stands for no activation."""
    if not name:
        return x
    if name not in ACTIVATIONS:
        raise Refusal(f"the activation {name!r} is not one of {', '.join(ACTIVATIONS)}")
    function, parameters = ACTIVATIONS[name]
    check(all(given.get(key) is not None for key in parameters), f"{name} needs {' and '.join(parameters)}")
    return function(x, **{key: given[key] for key in parameters})
