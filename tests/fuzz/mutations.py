"""Changes to a model, each in place. One that finds nothing to change raises."""

import math
from functools import cache

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from graphfix.engine.packs import load_rules

INTEGERS = [0, 0, 1, -1, -1, 2, -2, 3, 5, -7, 64, 1000, 65537, 10**6, 2**31 - 1, -(2**31), 2**40]
INTEGERS += [2**61 - 1, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 0.5, -1.0, 2.5, 1e-30, 1e6, 1e30, -1e30, math.inf, -math.inf, math.nan]
STRINGS = ["", "none", "mean", "ortho", "nearest", "reflect", "ij,jk->ik", "...->", "ii", "长", "\0"]
DTYPES = [*range(1, 17)] * 3 + [0, 17, 21, 22, 99]
SIZES = [0, 0, 1, 1, 2, 3, 7, -1, 1000, 65537, 10**6, 2**31 - 1, 2**40, 2**63 - 1]


def graphs(model):
    pending = [model.graph]
    for graph in pending:
        pending += [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    return pending


def _nodes(model):
    return [node for graph in graphs(model) for node in graph.node]


def _node(model, random):
    """More often a placeholder than not."""
    nodes = [node for node in _nodes(model) if node.op_type != "Constant"]
    placeholders = [node for node in nodes if node.domain or node.op_type == "ATen"]
    return random.choice(placeholders if placeholders and random.random() < 0.6 else nodes)


def _tensor(model, random):
    held = [a.t for node in _nodes(model) for a in node.attribute if a.HasField("t")]
    return random.choice(held + [tensor for graph in graphs(model) for tensor in graph.initializer])


def _declared(model, random):
    """More often an input of the model than not."""
    every = [info for graph in graphs(model) for info in (*graph.input, *graph.output, *graph.value_info)]
    return random.choice(model.graph.input if random.random() < 0.8 else every).type.tensor_type


def _array(random):
    pool, dtype = random.choice([(INTEGERS, np.int64)] * 3 + [(FLOATS, np.float64), (FLOATS, np.float32)])
    pool, dtype = random.choice([(pool, dtype)] * 6 + [([False, True], bool), (STRINGS, object)])
    shape = random.choice([(), (), (), (0,), (1,), (2,), (3,), (5,), (40,), (2, 2)])
    return np.array(random.choices(pool, k=math.prod(shape)), dtype).reshape(shape)


def _attribute(name, random):
    array = _array(random)
    if random.random() < 0.1 or array.ndim > 1:
        return helper.make_attribute(name, numpy_helper.from_array(array))
    if not array.size:
        return AttributeProto(name=name, type=random.choice(AttributeProto.AttributeType.values()))
    return helper.make_attribute(name, array.tolist())


def _set(tensor, array):
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _resize(items, random):
    if items and random.random() < 0.5:
        del items[random.randrange(len(items)) :]
    else:
        items.extend([random.choice(items)] * random.choice([1, 1, 2, 70]))


def constant_element(model, random):
    array = numpy_helper.to_array(tensor := _tensor(model, random)).copy()
    pool = {"f": FLOATS, "O": STRINGS}.get(array.dtype.kind, INTEGERS)
    place = random.choice([slice(None), random.choice(range(array.size))])
    array.flat[place] = np.array(random.choice(pool)).astype(array.dtype)
    _set(tensor, array)


def constant_length(model, random):
    array = numpy_helper.to_array(tensor := _tensor(model, random))
    _set(tensor, np.resize(array, random.choice([(), 0, 1, array.size + 1, array.size // 2, 70, (1, 2)])))


def constant_type(model, random):
    array = numpy_helper.to_array(tensor := _tensor(model, random))
    _set(tensor, array.astype(helper.tensor_dtype_to_np_dtype(random.choice([*range(1, 8), *range(9, 17)]))))


def constant_header(model, random):
    """The type or the sizes no longer agree with the data."""
    tensor = _tensor(model, random)
    if random.random() < 0.3:
        tensor.data_type = random.choice(DTYPES)
    else:
        tensor.dims[:] = random.choices(SIZES, k=random.randrange(3))


def new_argument(model, random):
    node, name = _node(model, random), f"argument{random.getrandbits(32)}"
    place = random.randrange(len(node.input) + 1)
    node.input[place : place + 1] = [name]
    model.graph.initializer.append(numpy_helper.from_array(_array(random), name))


def run_time_argument(model, random):
    node = random.choice([node for node in model.graph.node if node.op_type == "Constant"])
    tensor = node.attribute[0].t
    model.graph.input.append(helper.make_tensor_value_info(node.output[0], tensor.data_type, tensor.dims))
    model.graph.node.remove(node)


def attribute_value(model, random):
    a = random.choice([a for node in _nodes(model) for a in node.attribute if not a.HasField("t")])
    if a.type == a.INT:
        a.i = random.choice(INTEGERS)
    elif a.type == a.FLOAT:
        a.f = random.choice(FLOATS)
    elif a.type == a.STRING:
        a.s = random.choice(STRINGS).encode()
    elif a.ints and random.random() < 0.6:
        a.ints[random.randrange(len(a.ints))] = random.choice(INTEGERS)
    elif a.ints:
        _resize(a.ints, random)


def attribute_type(model, random):
    attribute = random.choice([a for node in _nodes(model) for a in node.attribute])
    attribute.CopyFrom(_attribute(attribute.name, random))


def attribute_dropped(model, random):
    node = random.choice([node for node in _nodes(model) if node.attribute])
    node.attribute.remove(random.choice(node.attribute))


def attribute_added(model, random):
    node = _node(model, random)
    known = onnx.defs.get_schema(node.op_type).attributes if onnx.defs.has(node.op_type) else ()
    name = random.choice(sorted(known) or ["axis", "dim", "dtype", "value", "operator"])
    node.attribute.append(_attribute(name, random))


def declared_type(model, random):
    _declared(model, random).elem_type = random.choice(DTYPES)


def declared_size(model, random):
    dims, size = _declared(model, random).shape.dim, random.choice([*SIZES, "n", "n"])
    for dim in dims if random.random() < 0.25 else [random.choice(dims)]:
        setattr(dim, "dim_param" if size == "n" else "dim_value", size)


def declared_rank(model, random):
    declared = _declared(model, random)
    if random.random() < 0.15:
        declared.ClearField("shape")
    else:
        _resize(declared.shape.dim, random)


def edge_rewired(model, random):
    names = [name for node in _nodes(model) for name in (*node.input, *node.output)]
    node = _node(model, random)
    earlier = names[: names.index(random.choice(node.output))] if random.random() < 0.9 else names
    node.input[random.choice(range(len(node.input)))] = random.choice([*earlier, ""])


def edges_dropped_or_doubled(model, random):
    _resize(_node(model, random).input, random)


def edges_swapped(model, random):
    inputs = _node(model, random).input
    a, b = random.choices(range(len(inputs)), k=2)
    inputs[a], inputs[b] = inputs[b], inputs[a]


def results_changed(model, random):
    node = _node(model, random)
    if random.random() < 0.3:
        node.output.pop()
    else:
        node.output.insert(random.choice([0, len(node.output)]), random.choice(["", "extra"]))


def border_changed(model, random):
    graph = random.choice(graphs(model))
    _resize(random.choice([graph.input, graph.output]), random)


def operator_renamed(model, random):
    """Among others, to any operator that has a rule. So those meet arguments too that the corpus lacks."""
    node = _node(model, random)
    standard = random.random() < (0.15 if node.domain else 0.85)
    domain, _, node.op_type = random.choice(_names(standard)).rpartition("::")
    node.domain = domain
    if domain and all(entry.domain != domain for entry in model.opset_import):
        model.opset_import.add(domain=domain, version=1)


@cache
def _names(standard):
    return sorted({s.name for s in onnx.defs.get_all_schemas()} if standard else load_rules([]).rules)


def version_changed(model, random):
    if random.random() < 0.2:
        model.ir_version = random.choice([0, 3, 4, 7, 10, 13, 99])
    elif random.random() < 0.1:
        model.opset_import.remove(random.choice(model.opset_import))
    else:
        random.choice(model.opset_import).version = random.choice([*range(-1, 31), 2**40])


MUTATIONS = {
    constant_element: 6,
    **dict.fromkeys([new_argument, declared_size, operator_renamed], 4),
    **dict.fromkeys([constant_length, declared_type, declared_rank, attribute_value, edge_rewired], 2),
    **dict.fromkeys([constant_type, constant_header, run_time_argument, version_changed], 1),
    **dict.fromkeys([attribute_type, attribute_dropped, attribute_added], 1),
    **dict.fromkeys([edges_dropped_or_doubled, edges_swapped, results_changed, border_changed], 1),
}
"""Each with its weight."""
