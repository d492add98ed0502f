"""ONNX's node tests of each operator that has lowerings, without that operator."""

from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import graphfix
from graphfix.engine.packs import load_rules
from graphfix.standard.evaluation import RANDOM

from .... import node_suite

ARGUMENTS = {"axes", "axis", "steps", "keepdims", "depth"}
"""The inputs that decide a result's rank, which models have as constants."""
REFUSED = """averagepool_1d_dilations_same_upper averagepool_1d_dilations_same_lower div_uint64 equal_string
averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True equal_string_broadcast not_2d not_3d
not_4d pow_types_int64_float32 scatter_elements_mean scatter_elements_mean_integer
unique_sorted_with_axis unique_sorted_with_axis_3d unique_sorted_with_negative_axis
unique_not_sorted_with_axis"""


def without(operator):
    def convert(model, _):
        try:
            return graphfix.fix(model, lower=[operator])
        except graphfix.UnresolvedError:
            return "refused"

    return convert


def with_constant_arguments(case):
    model, (inputs, outputs) = onnx.ModelProto.FromString(case.model.SerializeToString()), case.data_sets[0]
    feed = []
    for info, x in zip(case.model.graph.input, inputs, strict=True):
        if info.name in ARGUMENTS:
            model.graph.input.remove(info)
            model.graph.initializer.append(
                numpy_helper.from_array(np.asarray(node_suite.plain(x)), info.name)
            )
        else:
            feed.append(x)
    return type(case)(**vars(case) | {"model": model, "data_sets": [(feed, outputs)]})


@pytest.mark.exhaustive
def test_published_outputs():
    lowered, outcomes = (
        load_rules().lowerings.keys() - RANDOM - {"Cast", "QuantizeLinear", "DequantizeLinear"},
        {},
    )
    for case in node_suite.cases():
        if len(nodes := case.model.graph.node) == 1 and (operator := nodes[0].op_type) in lowered:
            outcomes[case.name] = node_suite.outcome(with_constant_arguments(case), without(operator), None)
    print(Counter(outcomes.values()))
    refusals = {(f"test_{name}", "refused") for name in REFUSED.split()}
    assert {row for row in outcomes.items() if row[1] != "right"} <= refusals
