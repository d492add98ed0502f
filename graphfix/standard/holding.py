"""A profile as the passes before `fit` see it. It takes the types and ranks that `fit` can hold in others."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace

from onnx import TensorProto

from ..graph.abstract import AbstractValue, Avals
from ..graph.ir import Call, Value
from .profile import Profile
from .schemas import Parameter, Schema, schema_of

LEAST_MAX_RANK = 4
"""Moving one run of axes past another takes as many."""

_T = TensorProto
SMALL_INTEGERS = (_T.INT8, _T.UINT8, _T.INT16, _T.UINT16)
WIDER: Mapping[int, int] = {_T.BFLOAT16: _T.FLOAT, **dict.fromkeys(SMALL_INTEGERS, _T.INT32)}
NARROWER: Mapping[int, int] = {_T.INT64: _T.INT32, _T.DOUBLE: _T.FLOAT}
_INDICES = {_T.INT32, _T.INT64}
_ONLY_INT64 = ("Pad", "axes"), ("CenterCropPad", "shape")
"""Their schemas allow int32, but ONNX's inference or definition fails on that."""


def held_types(profile: Profile) -> dict[int, int]:
    """For each type that the runtime lacks, the one that holds its values, if there is one."""
    has = profile.dtypes
    held = {a: b for a, b in {**WIDER, **NARROWER}.items() if has is not None and a not in has and b in has}
    return held | {_T.DOUBLE: _T.FLOAT} if _T.DOUBLE in profile.computes_in else held


def held_as(op: str, parameter: Parameter, dtype: int, held: Mapping[int, int]) -> int:
    """The type of one operand or result. It keeps its own where ONNX or the operator's meaning needs that."""
    is_quantised = dtype in SMALL_INTEGERS and op.endswith("izeLinear")
    is_contained = "Sequence" in op.removeprefix("Reverse") or "Optional" in op
    is_bound = is_quantised or is_contained or (op, parameter.name) in _ONLY_INT64 or op == "BitCast"
    return held[dtype] if held.get(dtype) in parameter.dtypes and not is_bound else dtype


def is_position(parameter: Parameter) -> bool:
    """Whether it is an index, an axis, a size or a count."""
    return bool(parameter.dtypes) and parameter.dtypes <= _INDICES


def output_parameter(signature: Schema, index: int) -> Parameter:
    return signature.outputs[min(index, len(signature.outputs) - 1)]


def greatest_rank(profile: Profile) -> int | None:
    """A limit on Reshape's rank is one on every tensor's, since only Reshape could merge its axes."""
    ranks = [max(limit.ranks) for limit in profile.limits.get("Reshape", ()) if limit.ranks]
    return min((n for n in (profile.max_rank, *ranks) if n and n >= LEAST_MAX_RANK), default=None)


def rank_of(call: Call, results: Avals) -> int:
    return max((len(aval.shape or ()) for aval in (*(x.aval for x in call.inputs), *results)), default=0)


@dataclass(frozen=True, kw_only=True)
class Provisional(Profile):
    """It judges each call in the form that `fit` will give it."""

    held: Mapping[int, int] = field(default_factory=dict)
    folds_to: int | None = None
    foldable: Collection[str] = ()

    @staticmethod
    def of(profile: Profile, foldable: Collection[str] = ()) -> Profile:
        """`foldable` are the operators that may still have any rank."""
        rank, held = greatest_rank(profile), held_types(profile)
        is_narrow = (
            profile.computes_in or profile.rounds_integers or _T.INT64 not in (profile.dtypes or _INDICES)
        )
        if not (rank or held or is_narrow):
            return profile
        own = {item.name: getattr(profile, item.name) for item in fields(Profile)}
        own["functions"] = False  # A function's body has no types or ranks until it is inlined.
        return Provisional(**own, held=held, folds_to=rank, foldable=foldable)

    def breach(
        self, operator: str, call: Call, signature: Schema, results: Avals, unused: Collection[int] = ()
    ) -> str | None:
        if operator not in self.foldable and self.max_rank and rank_of(call, results) > self.max_rank:
            return f"{self.name} has no tensors of rank {rank_of(call, results)}"
        if schema_of(call) and (self.dtypes or self.held or self.folds_to):
            operands = ((signature.input(index), value) for index, value in enumerate(call.inputs))
            call = call.on([_like(x, self._fitted(operator, p, x.aval)) if p else x for p, x in operands])
            results = [
                self._fitted(operator, output_parameter(signature, i), x) for i, x in enumerate(results)
            ]
        return super().breach(operator, call, signature, results, unused)

    def _fitted(self, op: str, parameter: Parameter, aval: AbstractValue) -> AbstractValue:
        dtype, shape = held_as(op, parameter, aval.dtype, self.held), aval.shape
        if dtype == _T.INT64 and self.dtypes and dtype not in self.dtypes and is_position(parameter):
            dtype = _T.UNDEFINED  # ONNX has no other way to say it.
        if shape and op in self.foldable:
            shape = shape[: self.folds_to]
        return replace(aval, dtype=dtype, shape=shape)


def _like(value: Value, aval: AbstractValue) -> Value:
    """It keeps its producer, since a limit may ask what the value is computed from."""
    other = Value(value.name, aval)
    other.producer = value.producer
    return other
