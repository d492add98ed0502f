"""Bounds on dynamic axes: what they decide, and the guard that they are."""

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner
from torch.export import Dim

import graphfix
from graphfix.command import main
from graphfix.language import Tensor, check, greatest, minimum, rule, surely

from ...support import Wrapper, assert_matches, operators, parse, run

BOUNDS = {"img": (None, 1, range(32, 2049), range(1, 2049))}
DOMAIN = "holds for 32 <= height <= 2048 and 1 <= width <= 2048 (the bounds given for img)"


def model_of(nodes, inputs="", output="float[a,b,c,d] y"):
    constants = """float[1,1,3,3] k = {1, 1, 1, 1, 1, 1, 1, 1, 1}, int64[8] border = {0, 0, 1, 1, 0, 0, 1, 1},
        float[4] scales = {1, 1, 0.5, 1.5}, int64 two = {2}, int64 many = {100}, int64[1] rest = {-1},
        int64[1] axis = {2}, int64[1] start = {0}, int64[1] stop = {3000}, float zero = {0}"""
    return parse(f"g (float[batch,1,height,width] img {inputs}) => ({output}) <{constants}> {{ {nodes} }}")


def image(height, width=4):
    return np.ones((1, 1, height, width), np.float32)


def asked(nodes, question, shapes=BOUNDS, inputs=""):
    """The answer to a rule's question about `x`."""
    answers = []

    @rule("acme::Ask")
    def ask(x: Tensor) -> Tensor:
        answers.append(question(x))
        return x.to(np.float32).sum().reshape(1, 1, 1, 1)

    graphfix.fix(model_of(f"{nodes} y = acme.Ask(x)", inputs), rules=[ask], input_shapes=shapes)
    return answers[0]


HALVED = 'p = Pad<mode="reflect">({0}, border) {1} = Conv<strides=[2,2]>(p, k)'
ONE_IMAGE = {"img": (1, 1, range(32, 2049), range(1, 11))}


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("x = Relu(img)", [1, 1, 2048, 10]),
        (
            HALVED.format("img", "h") + HALVED.format("h", "x").replace("p", "q", 1).replace("(p", "(q"),
            [1, 1, 512, 3],
        ),
        ("x = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(img)", [1, 1, 1024, 5]),
        ("x = Resize(img, , scales)", [1, 1, 1024, 15]),
        ("x = Concat<axis=3>(img, img)", [1, 1, 2048, 20]),
        ("x = Reshape(img, rest)", [20480]),
        ("x = Slice(img, start, stop, axis)", [1, 1, 2048, 10]),
        ("t = Transpose<perm=[0,1,3,2]>(img) x = Add(img, t)", [1, 1, 2048, 2048]),
        ("x = SpaceToDepth<blocksize=2>(img)", [1, 4, 1024, 5]),
        ("x = DepthToSpace<blocksize=1>(img)", [1, 1, 2048, 10]),
        ("x, other = Split<axis=2>(img)", [1, 1, 1024, 10]),
        ("x = NonZero(img)", [4, 20480]),
        ("x = Unique(img)", [20480]),
        ("f = Reshape(img, rest) m = Greater(f, zero) x = Compress<axis=0>(f, m)", [20480]),
    ],
)
def test_bounds_flow_through_operators(nodes, expected):
    assert asked(nodes, lambda x: [*map(greatest, x.shape)], ONE_IMAGE) == expected


def test_bounds_flow_through_arithmetic():
    def question(x):
        batch, _, height, width = x.shape
        sizes = (
            batch,
            batch % 8,
            minimum(batch, 5),
            height * width,
            (height + 7) // 8 * 8,
            height + -height % 8,
        )
        claims = height <= 2048, height <= 2047, height >= 32, width > 1, height + width < 4097
        return [*map(greatest, (*sizes, -height, (x[0, 0, 0] > 0).sum()))], [*map(surely, claims)]

    assert asked("x = Relu(img)", question) == (
        [None, 7, 5, 2048**2, 2048, 2048, -32, 2048],
        [True, False, True, False, True],
    )


def test_a_guard_bounds_a_size_too():
    def question(x):
        check(x.shape[0] <= 16, "a small batch")
        return greatest(2 * x.shape[0])

    assert asked("x = Relu(img)", question) == 32


def test_axes_of_one_name_share_their_bounds():
    mask = ", float[batch,1,height,width] mask"
    assert asked("x = Mul(img, mask)", lambda x: greatest(x.shape[3]), inputs=mask) == 2048


@pytest.mark.parametrize("options", [{}, {"opset": 11}, {"fold": False}, {"target": "openvino"}])
def test_bounds_are_a_guard(options):
    fixed = graphfix.fix(model_of("y = Relu(img)"), input_shapes=BOUNDS, **options)
    assert graphfix.guards(fixed) == [DOMAIN]
    assert graphfix.fix(fixed, **options) == fixed == graphfix.fix(fixed, input_shapes=BOUNDS, **options)
    for inside in (image(32, 1), image(2048), image(33, 2048)):
        np.testing.assert_array_equal(run(fixed, inside)[0], inside)
    for outside in (image(31), image(2049), image(32, 2049), image(32, 0)):
        with pytest.raises(Exception, match="32 <= height <= 2048"):
            run(fixed, outside)


BRANCH = """s = Shape(img) h = Gather(s, two) c = Greater(h, many)
    y = If <then_branch = a () => (p) { p = Neg(img) }, else_branch = b () => (q) { q = Abs(img) }> (c)"""


def test_bounds_decide_a_branch_and_may_be_narrowed_later():
    wide = graphfix.fix(model_of(BRANCH), input_shapes=BOUNDS)
    assert operators(wide)["If"] == 1
    narrow = graphfix.fix(wide, input_shapes={"img": (None, 1, range(1, 101), None)})
    assert operators(narrow)["If"] == operators(narrow)["Neg"] == 0
    assert graphfix.guards(narrow) == [DOMAIN.replace("height <= 2048", "height <= 100")]
    assert graphfix.guards(graphfix.fix(wide, input_shapes={"img": (None, 1, 64, 64)})) == []


def test_a_later_run_knows_the_bounds_but_not_of_a_namesake():
    @rule("acme::Most")
    def most(x: Tensor) -> Tensor:
        return x * (greatest(x.shape[2]) or -1)

    kept = graphfix.fix(model_of("y = acme.Most(img)"), input_shapes=BOUNDS, keep="acme")
    assert run(graphfix.fix(kept, rules=[most]), image(32))[0].max() == 2048
    for node in kept.graph.node:  # The guard now measures a doubled image.
        node.input[:] = ["doubled" if node.op_type == "Shape" else name for name in node.input]
    kept.graph.node.insert(0, onnx.helper.make_node("Concat", ["img", "img"], ["doubled"], axis=2))
    assert run(graphfix.fix(kept, rules=[most]), image(16))[0].max() == -1


def test_bounds_decide_a_rules_guard():
    @rule("acme::Short")
    def short(x: Tensor) -> Tensor:
        check(x.shape[2] <= 4096, "it must be short")
        return -x

    model = model_of("y = acme.Short(img)")
    assert graphfix.guards(graphfix.fix(model, rules=[short], input_shapes=BOUNDS)) == [DOMAIN]
    for source in (model, graphfix.fix(model, rules=[short])):
        with pytest.raises(graphfix.GraphFixError, match="it must be short"):
            graphfix.fix(source, rules=[short], input_shapes={"img": (None, 1, range(5000, 6000), None)})


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((None, range(2, 9), None, None), r"cannot bound 'img' to \?,2..8,\?,\?: the model has it as"),
        ((None, 1, range(9, 2), None), "least <= greatest"),
        ((None, 1, range(8, 65, 8), None), "no step"),
        ((None, 1, (32, 64), None), r"the size \(32, 64\): .* or range\(least"),
        ((None, 1, range(1, 9), None), "the model only holds for 32 <= height"),
        ((None, 1, 8, None), "the model only holds for 32 <= height"),
    ],
)
def test_bounds_that_cannot_be_met(shape, message):
    bounded = graphfix.fix(model_of("y = Relu(img)"), input_shapes=BOUNDS)
    with pytest.raises(graphfix.GraphFixError, match=message):
        graphfix.fix(bounded, input_shapes={"img": shape})


@pytest.mark.parametrize(
    ("shape", "code", "message"),
    [
        ("?,1,32..2048,..2048", 0, "32 <= height <= 2048 and 1 <= width <= 2048"),
        ("0..2,1,5000..,7..9", 0, "batch <= 2 and height >= 5000 and 7 <= width <= 9"),
        ("?,1,64..32,?", 2, "no size lies in 64..32"),
        ("?,1,32...64,?", 2, "'32...64' is not a size"),
        ("?,1,..,?", 2, "'..' is not a size"),
    ],
)
def test_the_command(tmp_path, shape, code, message):
    onnx.save(model_of("y = Relu(img)"), source := tmp_path / "in.onnx")
    arguments = [str(source), str(tmp_path / "out.onnx"), "--verify", "--input-shape", f"img:{shape}"]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == code
    assert message in " ".join(result.output.split())


def by_length(x):
    total = x.sum(0)
    if x.shape[0] > 8:
        total = total.sin()
    for i in range(x.shape[0]):
        total = total * 0.5 + x[i]
    return total


ROWS = Dim("rows", min=3, max=8)


@pytest.mark.parametrize(
    "options",
    [{"dynamic_shapes": ({0: ROWS},)}, {"input_shapes": {"x": (range(3, 9), None)}}],
    ids=["Dim", "range"],
)
def test_export_follows_only_the_branches_within_the_bounds(options):
    fixed = graphfix.export(by_length, (torch.randn(4, 2),), lower="Loop", **options)
    assert not operators(fixed).keys() & {"If", "Loop", "Sin"}
    for rows in (3, 8):
        assert_matches(fixed, by_length, torch.randn(rows, 2))
    for rows in (2, 9):
        with pytest.raises(Exception, match="guard: holds for"):
            run(fixed, torch.randn(rows, 2))


@pytest.mark.exhaustive
def test_a_programs_ranges_are_bounds(tmp_path):
    module = Wrapper(lambda x: x.cumprod(0))
    program = torch.export.export(module, (torch.randn(4, 2),), dynamic_shapes=(({0: ROWS},),))
    torch.export.save(program, path := tmp_path / "model.pt2")
    name = graphfix.fix(path).graph.input[0].name
    narrowed = graphfix.export(program, input_shapes={name: (range(5, 100), None)}, lower="Loop")
    for fixed in (graphfix.fix(graphfix.fix(path), lower="Loop"), narrowed):
        assert not operators(fixed)["Loop"]
        assert_matches(fixed, module, torch.randn(8, 2))
        for rows in (2, 9):
            with pytest.raises(Exception, match="guard: holds for"):
                run(fixed, torch.randn(rows, 2))
