"""Small models that try operators by type, rank, attribute and special value, with onnxruntime's results.

ONNX's node tests have few forms of each operator, mostly in float32, and none of the chains that get fused.
"""

import warnings

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from onnx.reference import ReferenceEvaluator

from graphfix.sessions import frugal_options

from . import chains, elementwise, layers, tensors

FAMILIES = {
    f"{module.__name__.rpartition('.')[2]}.{family.__name__}": family
    for module in (elementwise, tensors, layers, chains)
    for family in module.FAMILIES
}


def solved(family):
    return filter(None, map(solve, FAMILIES[family]()))


def solve(form):
    """The form with its outputs declared, and their values. None if it is not valid."""
    if (expected := _expected(form)) is None:
        return None
    for output, array in zip(form.model.graph.output, expected, strict=True):
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        output.type.CopyFrom(helper.make_tensor_type_proto(code, [None] * array.ndim))
    return form._replace(model=onnx.shape_inference.infer_shapes(form.model)), expected


def _expected(form):
    """None if the form is not valid. The reference implementation serves where onnxruntime has no kernel."""
    errors, options = onnxruntime.capi.onnxruntime_pybind11_state, frugal_options()
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(form.model.SerializeToString(), options).run(None, form.feed)
    except errors.NotImplemented:
        pass
    except (errors.InvalidGraph, errors.Fail, errors.InvalidArgument, errors.RuntimeException):
        return None
    with warnings.catch_warnings(action="ignore"):
        try:
            return list(map(np.asarray, ReferenceEvaluator(form.model).run(None, form.feed)))
        except (NotImplementedError, RuntimeError, TypeError):
            return None
