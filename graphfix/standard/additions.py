"""The operators that onnxruntime adds to ONNX's default domain. They count as those of `com.microsoft` do."""

from ..graph.ir import Call
from .schemas import schema_of

MICROSOFT = "com.microsoft"
_RETIRED = {
    "Affine": {"alpha", "beta"},
    "Crop": {"border", "scale"},
    "DynamicSlice": set(),
    "ImageScaler": {"bias", "scale"},
    "ParametricSoftplus": {"alpha", "beta"},
    "Scale": {"scale"},
    "ScaledTanh": {"alpha", "beta"},
}
LAST_OPSET_OF_RETIRED = 9
ADDITIONS = _RETIRED | {
    "MemcpyFromHost": set(),
    "MemcpyToHost": set(),
    "SimplifiedLayerNormalization": {"axis", "epsilon", "stash_type"},
}
"""Each with its attributes, which tell it from a user's operator of the same name."""


def is_early_layer_norm(call: Call) -> bool:
    """onnxruntime had the operator before ONNX did, and its optimiser writes it at any opset."""
    return call.op == "LayerNormalization" and call.in_default_domain and schema_of(call) is None


def is_addition(call: Call) -> bool:
    if is_early_layer_norm(call):
        return call.attrs.keys() <= ADDITIONS["SimplifiedLayerNormalization"]
    named = call.op in ADDITIONS and call.in_default_domain
    return named and call.attrs.keys() <= ADDITIONS[call.op] and not is_retired(call.op, call.opset)


def is_namesake(call: Call) -> bool:
    """Whether it has an addition's name, but is someone else's operator."""
    return call.op in ADDITIONS and call.in_default_domain and not is_addition(call)


def family_of(operator: str) -> str:
    """Its domain, where all of onnxruntime's own operators count as `com.microsoft`'s."""
    domain = operator.rpartition("::")[0]
    is_own = operator in ADDITIONS or f"{domain}.".startswith((f"{MICROSOFT}.", "com.ms.internal."))
    return MICROSOFT if is_own else domain


def is_retired(operator: str, opset: int) -> bool:
    return operator in _RETIRED and opset > LAST_OPSET_OF_RETIRED
