"""What is known of the results of a node that stays although it is not standard."""

from contextlib import suppress

from onnx import TensorProto

from ...builder.builder import Builder
from ...engine.binding import Arguments
from ...engine.lowering import Lowering
from ...engine.rules import RuleSet
from ...errors import GraphFixError
from ...graph.abstract import AbstractValue
from ...graph.ir import Call, Graph, Node, Value
from ...graph.sizes import UNKNOWN, Size
from ...graph.weights import LARGE
from ...language import Tensor
from ...standard.additions import is_namesake
from ...standard.schemas import RULE_OPSET
from ...standard.target import Target, is_extension
from ...standard.vendor import inferred_by_runtime
from ...standard.work import WorkBudget
from ...tensors.tensor import aval_of

_INDICES = (TensorProto.INT32, TensorProto.INT64)


def declared(node: Node) -> list[AbstractValue]:
    """Only for a node that is not ONNX's are the declared type and rank believed."""
    return [value.aval.refined() for value in node.results]


def results_of(node: Node, call: Call, rules: RuleSet) -> list[AbstractValue]:
    """By a trial of its built-in rule, or else by onnxruntime's inference, or else as the model declares."""
    call = call.on(list(map(_stand_in, call.inputs)))
    found = _by_rule(node.operator, call, rules) or []
    if is_extension(call) and not found and any(x.aval.shape is None and x.consumers for x in node.results):
        found = [_certain(aval, call, is_exact=False) for aval in inferred_by_runtime(call) or ()]
    if not is_extension(call):  # A plugin's runtime chooses the width of its indices.
        found = [AbstractValue(0, aval.shape) if aval.dtype in _INDICES else aval for aval in found]
    pairs = zip(found + [AbstractValue()] * call.arity, declared(node), strict=False)
    return [own if aval.contradicts(own) else aval.refined(own) for aval, own in pairs]


def _by_rule(operator: str, call: Call, rules: RuleSet) -> list[AbstractValue] | None:
    """It runs in a graph that is thrown away."""
    rule, is_torchs = rules.bare(operator), operator.startswith(("aten::", "prim::", "graphfix::"))
    if rule is None or not rule.is_built_in or is_torchs or call.graphs or is_namesake(call):
        return None
    target = Target(RULE_OPSET)
    builder = Builder(Graph(operator), target, Lowering(rules, target), None, WorkBudget())
    with suppress(GraphFixError), builder.active():
        results = rule.apply(Arguments.of(call), call.arity)
        avals = (aval_of(x) if isinstance(x, Tensor) else AbstractValue() for x in results)
        return [_certain(aval, call, is_exact=not builder.root.guards) for aval in avals]
    return None


def _stand_in(value: Value) -> Value:
    """Without a weight's contents, so that none is read."""
    aval = value.aval
    is_weight = aval.data is not None and (aval.nbytes or LARGE) >= LARGE
    return Value(value.name, AbstractValue(aval.dtype, aval.shape) if is_weight else aval)


def _certain(result: AbstractValue, call: Call, is_exact: bool) -> AbstractValue:
    """The node may run where a rule's guard would fail. Then only the likeliest sizes are believed.

    Those are a static last one, and any that the first operand has in the same place.
    """
    shapes = [value.aval.shape or () for value in call.inputs]
    first, last = shapes[0] if shapes else (), len(result.shape or ()) - 1

    def size(axis: int, n: Size) -> Size:
        if isinstance(n, int) and (is_exact or axis == last):
            return n
        known = (size for shape in shapes for size in shape) if is_exact else first[axis : axis + 1]
        return next((size for size in known if size == n), UNKNOWN)

    shape = result.shape and tuple(size(axis, n) for axis, n in enumerate(result.shape))
    return AbstractValue(result.dtype, shape)
