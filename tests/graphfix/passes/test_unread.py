"""Only the outputs that are read are computed."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import linalg

import graphfix
from graphfix.graph.read import nested_nodes
from graphfix.language import Tensor, Unread, check, cond, loop, op, rule

from ...support import assert_matches, export, fix, operators, parse, run

X = np.array([1, 2, 3], np.float32)


def reading(name, rules, nodes="a, b, c = acme.Three(x)"):
    return fix(parse(f"g (float[n] x) => (float[n] y) {{ {nodes} y = Identity({name}) }}"), rules=rules)


def test_a_rule_learns_which_outputs_are_unread():
    seen = []

    @rule("acme::Three")
    def three(x: Tensor, *, unread: Unread = ()):
        seen.append(list(unread))
        return None, -x, "anything"

    np.testing.assert_array_equal(run(reading("b", three), X)[0], -X)
    assert seen == [[0, 2]]


def test_the_parameter_must_be_keyword_only():
    @rule("acme::Three")
    def three(x: Tensor, unread: Unread = ()):
        return x, x, x

    with pytest.raises(graphfix.GraphFixError, match="must be keyword-only"):
        reading("a", three)


@pytest.mark.parametrize(("name", "left"), [("a", {"Sin"}), ("b", {"Sin", "Cos"}), ("c", {"Tanh"})])
def test_a_loop_keeps_the_states_that_the_read_one_needs(name, left):
    def step(_, state, functions=(op.Sin, op.Cos, op.Tanh)):
        return functions[0](state[0]), functions[1](state[0] + state[1]), functions[2](state[2])

    @rule("acme::Three")
    def three(x: Tensor):
        return loop(x.shape[0], step, (x, x, x))

    model, state = reading(name, three), (X, X, X)
    assert set(operators(model)) & {"Sin", "Cos", "Tanh"} == left
    for index in range(3):
        state = step(index, state, (np.sin, np.cos, np.tanh))
    np.testing.assert_allclose(run(model, X)[0], state["abc".index(name)], rtol=1e-5)


def test_an_if_loses_its_unread_results_and_keeps_its_guards():
    @rule("acme::Three")
    def three(x: Tensor):
        def then():
            check(x < 9, "below nine")
            return op.Sin(x), -x, x

        return cond(x.sum() > 0, then, lambda: (op.Cos(x), op.Exp(x), x))

    model = reading("b", three)
    assert not {"Sin", "Cos"} & set(operators(model))
    np.testing.assert_array_equal(run(model, X)[0], -X)
    with pytest.raises(Exception, match="below nine"):
        run(model, 9 * X)


def test_a_state_that_only_ends_the_loop_or_is_stacked_stays():
    model = parse(
        """g (float x) => (float[k] rows) <bool on = {1}, float nine = {9}> {
            a, b, c, rows, idle = Loop("", on, x, x, x) <body =
                b (int64 i, bool go, float p, float q, float r) =>
                (bool more, float p2, float q2, float r2, float row, float other) {
                p2 = Add(p, p)  q2 = Neg(q)  r2 = Sin(r)  more = Less(p2, nine)
                row = Identity(q)  other = Cos(p)
            }>
        }"""
    )
    fixed = fix(model)
    assert not {"Sin", "Cos"} & set(operators(fixed))
    assert run(fixed, np.float32(1))[0].tolist() == [1, -1, 1, -1]


@pytest.mark.parametrize("is_file", [True, False])
def test_svd_builds_no_basis_that_is_unread(is_file):
    def function(a):
        _, values, vh = linalg.svd(a)
        return values, vh.abs()

    def reduced(a):
        _, values, vh = linalg.svd(a, full_matrices=False)
        return values, vh.abs()

    a = torch.randn(7, 3)
    model = (
        graphfix.fix(export(function, a))
        if is_file
        else graphfix.export(function, (a,), dynamic_axes={"a": [0]})
    )
    tall = torch.randn(200_000, 3) * torch.tensor([1, 2, 3])  # Its U would take 160 GB.
    assert_matches(model, reduced, tall, tolerance=1e-4)


def test_values_alone_take_the_cheaper_form():
    x = torch.tensor([[[1, np.nan, np.inf, -0.0, np.nan, -3]]])

    def function(x):
        return x.sort()[0], x.topk(3)[0], F.max_pool1d(x.nan_to_num(), 2, return_indices=True)[0]

    model = graphfix.fix(
        export(function, x, force=["sort", "topk", "max_pool1d_with_indices"]),
        target="tensorrt",
        input_shapes={"x0": (1, 1, 6)},
    )
    assert (operators(model)["TopK"], operators(model)["MaxPool"]) == (2, 1)
    assert_matches(model, function, x)
    assert np.signbit(run(model, x)[0][0, 0, 1])


def test_eigenvalues_alone_keep_no_rotations():
    def states(function):
        model = graphfix.fix(export(function, torch.eye(20), dynamic=False))
        return sum(len(node.output) for node in nested_nodes(model.graph.node) if node.op_type == "Loop")

    assert states(lambda a: linalg.eigh(a)[0]) < states(lambda a: linalg.eigh(a)[1])
