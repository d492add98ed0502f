"""The small models of `tests/runtimes/forms`, as they are and, where sizes matter, with dynamic axes."""

import numpy as np
import onnxruntime
from onnx import TensorProto

from graphfix.graph.read import nested_nodes

from ..runtimes import forms
from .corpus import Case
from .nodes import with_dynamic_axes

_TOLERANCE, _OF_FLOAT16 = 1e-4, 4e-3
"""Of an output's largest value. The second is for a model that has float16 anywhere."""


def cases():
    onnxruntime.set_default_logger_severity(4)
    seen = set()
    for family in forms.FAMILIES:
        for (name, model, feed), expected in forms.solved(family):
            operators = frozenset(node.op_type for node in nested_nodes(model.graph.node))
            declared = (*model.graph.input, *model.graph.value_info, *model.graph.output)
            types = {x.type.tensor_type.elem_type for x in declared}
            tolerance = _OF_FLOAT16 if TensorProto.FLOAT16 in types else _TOLERANCE
            variants = {"static": model}
            if not family.startswith("elementwise") and expected[0].dtype in (np.float32, np.int64):
                variants["dynamic"] = with_dynamic_axes(model)
            for form, variant in variants.items():
                if (key := (name, encoded := variant.SerializeToString())) not in seen:
                    seen.add(key)
                    yield Case(name, form, operators, encoded, [(feed, expected)], None, tolerance)
