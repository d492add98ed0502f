"""The operators that onnxruntime adds to ONNX's default domain. They count as those of `com.microsoft` do."""

from ..graph.ir import Call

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


def is_addition(call: Call) -> bool:
    named = call.op in ADDITIONS and call.in_default_domain
    return named and call.attrs.keys() <= ADDITIONS[call.op] and not is_retired(call.op, call.opset)


def is_retired(operator: str, opset: int) -> bool:
    return operator in _RETIRED and opset > LAST_OPSET_OF_RETIRED
