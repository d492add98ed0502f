"""Large graphs of several builds, each for a given number of nodes or placeholders."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

node = helper.make_node


def declared(name, shape=("batch", 16), dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def constant(name, value):
    return node("Constant", [], [name], value=numpy_helper.from_array(np.asarray(value)))


def model_of(nodes, outputs, weights=(), shape=("batch", 16), functions=()):
    graph = helper.make_graph(nodes, "large", [declared("v0", shape)], outputs, weights)
    domains = {"": 17, "org.pytorch.aten": 1, "local": 1}
    imports = [helper.make_opsetid(*entry) for entry in domains.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=8, functions=functions)


def chain(blocks, block, weights=(), shape=("batch", 16), **more):
    """`block(x, y, prefix)` gives the nodes from each value to the next."""
    nodes = [made for k in range(blocks) for made in block(f"v{k}", f"v{k + 1}", f"b{k}/")]
    return model_of(nodes, [declared(f"v{blocks}", shape)], weights, shape, **more)


def residual(count):
    """Dense residual blocks, each with its own weights and an Identity to remove."""
    random = np.random.default_rng(0)
    weights = [
        numpy_helper.from_array(random.normal(0, 0.1, shape).astype(np.float32), f"b{k}/{name}")
        for k in range(count // 5)
        for name, shape in [("weight", (16, 16)), ("bias", 16)]
    ]

    def block(x, y, p):
        yield node("MatMul", [x, p + "weight"], [p + "product"])
        yield node("Add", [p + "product", p + "bias"], [p + "sum"])
        yield node("Tanh", [p + "sum"], [p + "activation"])
        yield node("Identity", [p + "activation"], [p + "copy"])
        yield node("Add", [p + "copy", x], [y])

    return chain(count // 5, block, weights)


def reordered(model, order):
    nodes = list(model.graph.node)
    model.graph.ClearField("node")
    model.graph.node.extend(nodes[index] for index in order(len(nodes)))
    return model


def backwards(count):
    return reordered(residual(count), lambda length: range(length)[::-1])


def shuffled(count):
    return reordered(residual(count), np.random.default_rng(0).permutation)


def wide(count):
    """One value that all read, one node that reads all, and as many outputs."""
    names = [f"o{k}" for k in range(count)]
    nodes = [node("LeakyRelu", ["v0"], [name], alpha=k / count) for k, name in enumerate(names)]
    return model_of([*nodes, node("Sum", names, ["sum"])], list(map(declared, [*names, "sum"])))


def shape_arithmetic(count):
    """As PyTorch exports a `view` by a run-time size."""

    def block(x, y, p):
        yield from [constant(p + "0", 0), constant(p + "axes", [0]), constant(p + "rest", [4, 4])]
        yield node("Shape", [x], [p + "shape"])
        yield node("Gather", [p + "shape", p + "0"], [p + "batch"])
        yield node("Unsqueeze", [p + "batch", p + "axes"], [p + "first"])
        yield node("Concat", [p + "first", p + "rest"], [p + "new"], axis=0)
        yield node("Reshape", [x, p + "new"], [p + "squares"])
        yield node("Softmax", [p + "squares"], [p + "soft"])
        yield node("Reshape", [p + "soft", p + "shape"], [y])

    return chain(count // 10, block)


def foldable(count):
    nodes = [constant("c0", np.ones(16, np.float32))]
    nodes += [node("Add", [f"c{k}", "c0"], [f"c{k + 1}"]) for k in range(count)]
    return model_of([*nodes, node("Mul", ["v0", f"c{count}"], ["y"])], [declared("y")])


def branches(count):
    def block(x, y, p):
        sides = {
            name: helper.make_graph([node(op, [x], [p + name])], name, [], [declared(p + name)])
            for name, op in [("then_branch", "Sin"), ("else_branch", "Cos")]
        }
        yield node("ReduceMax", [x], [p + "most"], keepdims=0)
        yield node("Cast", [p + "most"], [p + "test"], to=TensorProto.BOOL)
        yield node("If", [p + "test"], [y], **sides)

    return chain(count // 5, block)


def calls(count):
    body = [node("Sin", ["a"], ["b"]), node("Add", ["a", "b"], ["c"])]
    function = helper.make_function("local", "Step", ["a"], ["c"], body, [helper.make_opsetid("", 17)])
    return chain(count // 3, lambda x, y, p: [node("Step", [x], [y], domain="local")], functions=[function])


def unfolds(count):
    weights = [numpy_helper.from_array(np.array(value), str(value)) for value in (1, 4)]

    def block(x, y, p):
        yield node("unfold", [x, "1", "4", "4"], [p + "windows"], domain="org.pytorch.aten")
        yield node("Softmax", [p + "windows"], [p + "soft"])
        yield node("Flatten", [p + "soft"], [y])

    return chain(count, block, weights)


def transforms(count):
    def block(x, y, p):
        yield node("fft_rfft", [x], [p + "spectrum"], domain="org.pytorch.aten")
        yield node("fft_irfft", [p + "spectrum"], [p + "signal"], domain="org.pytorch.aten")
        yield node("Tanh", [p + "signal"], [y])

    return chain(count // 2, block)


OF_NODES = [residual, backwards, shuffled, wide, shape_arithmetic, foldable, branches, calls]
OF_PLACEHOLDERS = [unfolds, transforms]
