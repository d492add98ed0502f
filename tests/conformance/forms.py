"""The small models of `tests/runtimes/forms`, as they are and, where sizes matter, with dynamic axes."""

import numpy as np

from graphfix.graph.read import nested_nodes

from ..runtimes import forms
from .corpus import Case
from .nodes import with_dynamic_axes

_TOLERANCES = {np.dtype(np.float16): 5e-3}
"""Of an output's largest value. It is 1e-4 for other types."""


def cases():
    seen = set()
    for family in forms.FAMILIES:
        for (name, model, feed), expected in forms.solved(family):
            operators = frozenset(node.op_type for node in nested_nodes(model.graph.node))
            tolerance = max(_TOLERANCES.get(x.dtype, 1e-4) for x in (*feed.values(), *expected))
            variants = {"static": model}
            if not family.startswith("elementwise") and expected[0].dtype in (np.float32, np.int64):
                variants["dynamic"] = with_dynamic_axes(model)
            for form, variant in variants.items():
                if (key := (name, encoded := variant.SerializeToString())) not in seen:
                    seen.add(key)
                    yield Case(name, form, operators, encoded, [(feed, expected)], None, tolerance)
