"""Calls on quantised tensors become float calls, with `quantized_decomposed`'s operators around them.

The variable of a quantised tensor is a float one, and holds what `dequantize` would give. Its grid is
followed here. An importer spells packed weights out as lists:

| layer | list |
| --- | --- |
| linear | weight, bias, whether the engine gives activations all 8 bits |
| convolution | the same, and then the arguments of `aten::convolution` from `stride` on |
| recurrent | both weights, both biases, `reduce_range` |
| embedding | integers, scales, zero points |
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from onnx import TensorProto

from ...aten import overloads
from ...errors import GraphFixError
from .emitter import Emitter
from .functional import functional_name, matching
from .ir import ATEN_CODES, Block, Call, Operand, Variable, positional, variables
from .memory.views import VIEWS

_SOURCES = re.compile(r"quantized::|aten::(quantized?_|_make_per_|fused_moving_avg_obs)")
_UINT8, _INT8, _INT32 = (ATEN_CODES[t] for t in (TensorProto.UINT8, TensorProto.INT8, TensorProto.INT32))
_STORED_AS = {12: _INT8, 13: _UINT8, 14: _INT32}
"""By ATen's codes for qint8, quint8 and qint32."""
_BOUNDS = {_UINT8: (0, 255), _INT8: (-128, 127), _INT32: (-(2**31), 2**31 - 1)}
_RANGES = {"aten::sigmoid": (0, 1), "aten::hardsigmoid": (0, 1), "aten::tanh": (-1, 1)}
"""The grids of these span their functions' values."""
_MOVES = VIEWS | {"aten::clone"}
_GRID_ARGUMENTS = {"scale": "zero_point", "output_scale": "output_zero_point", "Y_scale_i": "Y_zero_point_i"}
_LAYER = re.compile(
    r"(linear|conv)(?:_transpose)?(?:\dd)?(_add)?(?:_(relu|leaky_relu|tanh))?(_dynamic)?(?:_fp16)?"
)
_RECURRENT = re.compile(r"quantized_((?:lstm|gru|rnn_relu|rnn_tanh)(?:_cell)?)(?:_dynamic)?")
_CONVOLUTION = "stride", "padding", "dilation", "transposed", "output_padding", "groups"
_RENAMED = {"qb": "other", "b": "other", "mean": "running_mean", "var": "running_var"}
_STATISTICS: dict[str, Operand] = {"momentum": 0.1, "cudnn_enabled": False}
_IMPLIED: dict[str, dict[str, Operand]] = {
    "batch_norm": _STATISTICS | {"training": False},
    "instance_norm": _STATISTICS | {"running_mean": None, "running_var": None, "use_input_stats": True},
}


class _Grid(NamedTuple):
    scale: Operand
    zero: Operand
    dtype: int
    """ATen's code for its integers."""
    axis: Operand = None


def in_floats(block: Block) -> Block:
    if not any(_SOURCES.match(call.operator) for call in block.all_calls()):
        return block
    return _Lowering().rewrite(block)


@dataclass
class _Lowering(Emitter):
    grids: dict[Variable, _Grid | None] = field(default_factory=dict)
    """Of each quantised tensor. It is None where a branch or a loop decides it."""
    integers: dict[Variable, Variable] = field(default_factory=dict)
    """Of those that come straight from a dequantising call."""

    def rewrite(self, block: Block) -> Block:
        outer, self.calls = self.calls, []
        for call in block.calls:
            self.scope = call.scope
            self._lower(call)
        calls, self.calls = self.calls, outer
        return replace(block, calls=calls)

    def _lower(self, call: Call) -> None:
        namespace, _, name = call.operator.partition("::")
        given: list[Any] = list(call.arguments.values())
        result: Any = call.results[0] if call.results else None
        if call.blocks:
            self._control(call)
        elif namespace in ("aten", "quantized") and (found := _RECURRENT.fullmatch(name)):
            self._recurrent(call, found[1])
        elif namespace == "quantized":
            self._quantized(call, name, result)
        elif namespace in ("aten", "prim") and (special := _SPECIAL.get(name)):
            special(self, call, result, *given)
        elif name not in ("dim", "size", "dtype") and any(x in self.grids for x in variables(given)):
            self._ordinary(call)
        else:
            self.calls.append(call)

    def _ordinary(self, call: Call) -> None:
        """ATen's own operators keep the grid of their first quantised operand."""
        source = next(x for x in call.inputs if x in self.grids)
        operator = functional_name(call.operator)
        floats = [x for x in variables(call.results) if x.dtype in (0, TensorProto.FLOAT) and not x.is_number]
        if operator in _MOVES or not floats or not operator.startswith("aten::"):
            self.calls.append(call)
            self.grids |= dict.fromkeys(floats, self.grids[source])
            return
        grid = self._grid(source)
        if operator in _RANGES:
            (least, most), (low, high) = _RANGES[operator], _BOUNDS[grid.dtype]
            scale = (most - least) / (high + 1 - low)
            grid = _Grid(scale, low - round(least / scale), grid.dtype)
        arguments = {name: self._operand(x) for name, x in call.arguments.items()}
        overload, fresh = matching(operator, arguments), {x: x.like() for x in floats}
        results = [fresh.get(x, x) if isinstance(x, Variable) else x for x in call.results]
        self.calls.append(Call(operator, arguments, results, overload.name if overload else "", self.scope))
        for result, exact in fresh.items():
            self._round(exact, grid, result)
        if call.writes:
            self._overwrite(source, floats[0])

    def _quantized(self, call: Call, name: str, result: Variable) -> None:
        if name.startswith("embedding_") and not name.endswith(("pack", "offsets")):
            self._embedding(call, result)
            return
        given: dict[str, Any] = dict(call.arguments)
        named = next((key for key in _GRID_ARGUMENTS if _GRID_ARGUMENTS[key] in given), "")
        wanted = given.pop(named, None), given.pop(_GRID_ARGUMENTS.get(named, ""), None)
        if layer := _LAYER.fullmatch(name):
            self._layer(layer, given, wanted, result)
            return
        stem = re.sub(r"(?<=batch_norm)\dd|_scalar|(?<!leaky)_relu$", "", name)
        if call.overload == "Scalar2":
            given = dict(reversed(given.items()))
        in_place, (_, x), *rest = given.pop("inplace", False), *given.items()
        source = next((y for y in variables(x) if y in self.grids), None)
        if source is None or call.writes or not overloads(f"aten::{stem}"):
            self.calls.append(call)  # It is refused for want of a rule.
            return
        grid, arguments = self._grid(source), {_RENAMED.get(key, key): self._operand(y) for key, y in rest}
        if stem in ("add", "mul") and not named:
            arguments["other"], grid = self._regrid(stem, arguments["other"], grid)
        scale, zero = (old if new is None else new for old, new in zip(grid, wanted, strict=False))
        own = grid._replace(scale=scale, zero=zero)
        y = self._float(stem, self._operand(x), arguments | _IMPLIED.get(stem, {}))
        if name.endswith("_relu") and stem != "leaky_relu":
            y = self.aten("relu", y)
        self._round(y, own, result)
        if in_place:
            self._overwrite(source, result)

    def _layer(self, layer: re.Match[str], given: dict[str, Any], wanted: Any, result: Variable) -> None:
        kind, _, activation, is_dynamic = layer.groups()
        addend = given.pop("qaccum", None)
        x, (weight, bias, has_full_range, *options), *_ = given.values()
        grid, reduces = None, given.get("reduce_range", True) and not has_full_range
        if weight in self.grids:  # Otherwise it is float16, and the input stays as it is.
            source = self._spanning(x, _UINT8, reduces) if is_dynamic else self._grid(x)
            x = self._round(x, source, x.like()) if is_dynamic else self._operand(x)
            x = self._convert("dequantize", self.integers[x], source, x.like(), reduces)
            if not is_dynamic:
                grid = _Grid(wanted[0], wanted[1], source.dtype)
            elif kind == "conv":
                grid = source
        arguments = {"weight": weight, "bias": bias, **dict(zip(_CONVOLUTION, options, strict=False))}
        y = self._float("linear" if kind == "linear" else "convolution", x, arguments)
        y = y if addend is None else self._float("add", y, {"other": self._operand(addend)})
        if activation:
            y = self._float(activation, y, {key: given[key] for key in given.keys() & {"negative_slope"}})
        if grid is None:
            self._define(result, y)
        elif is_dynamic:
            self._define(result, self._round(y, grid, result.like()))
        else:
            self._round(y, grid, result)

    def _recurrent(self, call: Call, name: str) -> None:
        given: dict[str, Any] = {k: x for k, x in call.arguments.items() if k not in ("dtype", "use_dynamic")}

        def weight(x: Variable, reduces: bool) -> Variable:
            arguments: dict[str, Operand] = {"weight": x, "high": 127 if reduces else 255}
            return self.call("graphfix::DynamicWeight", arguments, Variable()) if x in self.grids else x

        if name.endswith("_cell"):
            x, state, (w_ih, b_ih, _), (w_hh, b_hh, _), *_ = given.values()
            weights = {"w_ih": weight(w_ih, False), "w_hh": weight(w_hh, False), "b_ih": b_ih, "b_hh": b_hh}
            given = {"input": x, "hx": state, **weights}
        else:
            cells = [
                (weight(a, reduces), weight(b, reduces), *biases)
                for a, b, *biases, reduces in given["params"]
            ]
            given["params"] = [x for cell in cells for x in cell if x is not None]
            given["has_biases"] = cells[0][2] is not None
        self.calls.append(replace(call, operator=f"aten::{name}", arguments=given))

    def _embedding(self, call: Call, result: Variable) -> None:
        given: dict[str, Any] = call.arguments
        if given["pruned_weights"]:
            self.calls.append(call)
            return
        table = dict(zip(("table", "scale", "zero"), given["weight"], strict=True))
        rows = self.call("graphfix::QuantisedRows", table | {"indices": given["indices"]}, Variable())
        if "offsets" in given:
            options = {key: given[key] for key in ("offsets", "per_sample_weights", "include_last_offset")}
            rows = self.call("graphfix::SumOfBags", {"rows": rows, **options}, Variable())
        self._define(result, rows)

    def _control(self, call: Call) -> None:
        state: Any = call.arguments.get("state", ())
        carried = [(x, y) for x, y in zip(call.blocks[0].inputs[1:], state, strict=False) if y in self.grids]
        self.grids |= {x: None for x, _ in carried}
        arguments = {k: self.rewrite(x) if isinstance(x, Block) else x for k, x in call.arguments.items()}
        self.calls.append(replace(call, arguments=arguments))
        inner = {x for block in call.blocks for x in block.defines()}
        for index, result in enumerate(reversed(list(variables(call.results))), 1):
            sides = [x for block in call.blocks for x in variables(block.outputs[-index])]
            if grids := {self.grids[x] for x in (*sides, *variables(state[-index:][:1])) if x in self.grids}:
                grid, *others = grids
                self.grids[result] = None if others or inner & set(variables(grid)) else grid

    def quantize(
        self, call: Call, result: Variable, x: Variable, scale: Operand, zero: Operand, *rest: Any
    ) -> None:
        *axis, dtype = rest
        self._round(x, _Grid(scale, zero, self._stored_as(dtype), *axis), result)

    def quantize_dynamically(
        self, call: Call, result: Variable, x: Variable, dtype: int, reduces: bool
    ) -> None:
        self._round(x, self._spanning(x, self._stored_as(dtype), reduces), result)

    def wrap(
        self, call: Call, result: Variable, q: Variable, scale: Operand, zero: Operand, *axis: int
    ) -> None:
        self._dequantise(q, _Grid(scale, zero, ATEN_CODES[q.dtype], *axis), result)

    def dequantize(self, call: Call, result: Variable, x: Variable) -> None:
        self._define(result, x)

    def query(self, call: Call, result: Variable, x: Variable) -> None:
        answer: Operand
        match call.operator:
            case "prim::is_quantized":
                answer = x in self.grids
            case "aten::int_repr":
                answer = self.integers[self._operand(x)]
            case _:
                answer = self._grid(x).scale if "scale" in call.operator else self._grid(x).zero
        self._define(result, answer)

    def observe(self, call: Call, *_: Any) -> None:
        """It writes to an observer's buffers, which no output shows."""
        self.calls.append(replace(call, writes=()))

    def _float(self, name: str, x: Operand, arguments: dict[str, Operand]) -> Variable:
        """ATen's operator of this name, on `x` and these further arguments."""
        for first in dict.fromkeys(o.formals[0].name for o in overloads(f"aten::{name}").values()):
            if overload := matching(f"aten::{name}", {first: x, **arguments}):
                return self.call(str(overload), {first: x, **arguments}, Variable(TensorProto.FLOAT))
        raise self._refusal(
            f"quantized::{name} has arguments that graphfix does not know", "Leave it in floats"
        )

    def _operand(self, x: Any) -> Any:
        """Runtimes choose an integer kernel for a node whose operands come straight from DequantizeLinear."""
        if isinstance(x, list | tuple):
            return list(map(self._operand, x))
        if not isinstance(x, Variable) or x not in self.grids or x in self.integers:
            return x
        grid = self.grids[x]
        return x if grid is None else self._round(x, grid, x.like())

    def _round(self, x: Variable, grid: _Grid, result: Variable) -> Variable:
        return self._dequantise(self._convert("quantize", x, grid, Variable()), grid, result)

    def _dequantise(self, q: Variable, grid: _Grid, result: Variable) -> Variable:
        self.grids[result], self.integers[result] = grid, q
        return self._convert("dequantize", q, grid, result)

    def _convert(
        self, verb: str, x: Variable, grid: _Grid, result: Variable, reduces: bool = False
    ) -> Variable:
        kind, axis = ("tensor", []) if grid.axis is None else ("channel", [grid.axis])
        operands = x, grid.scale, grid.zero, *axis, *_bounds(grid.dtype, reduces), grid.dtype
        return self.call(f"quantized_decomposed::{verb}_per_{kind}", positional(operands), result)

    def _spanning(self, x: Variable, dtype: int, reduces: bool) -> _Grid:
        bounds, found = _bounds(dtype, reduces), [Variable(), Variable()]
        self.calls.append(Call("graphfix::SpanningGrid", positional([x, *bounds]), found, scope=self.scope))
        return _Grid(found[0], found[1], dtype)

    def _regrid(self, operation: str, number: Operand, grid: _Grid) -> tuple[Variable, _Grid]:
        operator = "graphfix::ShiftedGrid" if operation == "add" else "graphfix::ScaledGrid"
        given = number, grid.scale, grid.zero
        found = [Variable() for _ in given]
        self.calls.append(Call(operator, positional([*given, *_BOUNDS[grid.dtype]]), found, scope=self.scope))
        return found[0], _Grid(found[1], found[2], grid.dtype)

    def _overwrite(self, target: Variable, new: Variable) -> None:
        self.calls.append(Call("aten::copy_", {"self": target, "src": new}, [target.like()], writes=["self"]))
        self.grids[target] = self.grids[new]
        self.integers.pop(target, None)

    def _define(self, result: Variable, x: Operand) -> None:
        self.call("onnx::Identity", {"input": x}, result)

    def _grid(self, x: Variable) -> _Grid:
        if (grid := self.grids.get(x)) is None:
            raise self._refusal(
                "a branch or a loop decides the scale of a quantised tensor", "Dequantise it first"
            )
        return grid

    def _stored_as(self, dtype: int) -> int:
        if dtype not in _STORED_AS:
            raise self._refusal("it quantises to fewer than 8 bits", "Use quint8 or qint8")
        return _STORED_AS[dtype]

    def _refusal(self, reason: str, advice: str) -> GraphFixError:
        return GraphFixError(f"cannot convert the module at {self.scope or '/'}: {reason}. {advice}.")


_QUERIES = "is_quantized int_repr q_scale q_zero_point q_per_channel_scales q_per_channel_zero_points"
_SPECIAL: dict[str, Callable[..., None]] = {
    "quantize_per_tensor": _Lowering.quantize,
    "quantize_per_channel": _Lowering.quantize,
    "quantize_per_tensor_dynamic": _Lowering.quantize_dynamically,
    "_make_per_tensor_quantized_tensor": _Lowering.wrap,
    "_make_per_channel_quantized_tensor": _Lowering.wrap,
    "dequantize": _Lowering.dequantize,
    "fused_moving_avg_obs_fake_quant": _Lowering.observe,
    **dict.fromkeys(_QUERIES.split(), _Lowering.query),
}


def _bounds(dtype: int, reduces: bool) -> list[int]:
    return [bound // 2 if reduces else bound for bound in _BOUNDS[dtype]]
