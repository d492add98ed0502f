"""The built-ins, and the functions of `math` and NumPy, in versions that take and give stand-ins.

Those that ask a number's own methods, as `round` and `math.ceil` do, need none.
"""

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, reduce, wraps
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...arrays import is_sparse
from ..shadows import Namespace, Shadows, placed, shadow_of, with_type
from . import arithmetic, constructors, series
from .graphs import C
from .lists import Items, Lazy
from .numbers import Number, as_number, compute, frozen, is_scalar, kind_of, map_numbers
from .readings import Reader

_reader: ContextVar[Reader] = ContextVar("reader")


def _while_tracing(plain: Callable[..., Any], follow: Callable[..., Any]) -> Callable[..., Any]:
    """`follow` is given the reader, the plain function and its arguments. Its None declines them."""

    @wraps(plain, updated=())
    def shadow(*args: Any, **kwargs: Any) -> Any:
        reader = _reader.get(None) if args and not kwargs and C._get_tracing_state() else None
        result = reader and follow(reader, plain, *args)
        return plain(*args, **kwargs) if result is None else result

    return shadow


def _length(reader: Reader, _: Any, x: Any) -> Any:
    if isinstance(x, Lazy) and x.is_traced:
        return reader.stand_in("len()", x.series.count)
    if not (isinstance(x, Tensor) and type(x).__len__ is Tensor.__len__ and x.ndim):
        return None
    if is_sparse(x) or not reader.varies(x):
        return None
    with C.DisableTorchFunction():
        length: Any = x.size(0)
        return reader.stand_in("len()", as_number(length))


def _function(reader: Reader, plain: Callable[..., Any], *args: Any) -> Any:
    """Of numbers, and of tensors of one element."""
    if not any(isinstance(x, Tensor) and reader.varies(x) for x in args):
        return None
    numbers = [reader.number(x) if isinstance(x, Tensor) else x for x in args]
    if not all(map(is_scalar, numbers)):
        return None
    return reader.stand_in(f"{plain.__name__}()", compute(plain, *numbers))


def _extreme(reader: Reader, plain: Callable[..., Any], *args: Any) -> Any:
    """Among integers and floats it gives a float, where Python gives the winner as it is."""
    name, whole = plain.__name__, args[0]
    if len(args) == 1 and type(whole) is Items and whole.is_traced and whole.tensor.ndim == 1:
        return reader.stand_in(f"{name}()", reader.number(getattr(whole.tensor, name)()))
    if len(args) == 1 and isinstance(whole, Tensor):
        is_followed = whole.ndim == 1 and not whole.is_floating_point() and reader.varies(whole)
        return getattr(whole, name)() if is_followed and whole.dtype != torch.bool else None
    items = list(args if args[1:] else whole)
    if not (any(map(kind_of, items)) and all(map(is_scalar, items)) and reader.may_stand_in(f"{name}()")):
        return plain(items)
    loser = (
        math.inf if plain is min else -math.inf
    )  # A common start, which is not to make the result a float.
    first, *rest = (x for x in items if kind_of(x) or x != loser)
    if not rest:
        return first
    is_mixed = any(kind_of(x) is float or isinstance(x, float) for x in (first, *rest))
    return compute(plain, *(compute(float, x) if is_mixed else x for x in (first, *rest)))


def _total(reader: Reader, _: Any, items: Any, start: Any = 0) -> Any:
    if type(items) is not Items or not items.is_traced or items.tensor.ndim != 1:
        return None
    whole = items.tensor.double() if items.tensor.is_floating_point() else items.tensor
    return start + reader.stand_in("sum()", reader.number(whole.sum()))


def _reduction(combine: Callable[..., Any], reader: Reader, _: Any, *args: Any) -> Any:
    """NumPy's, of a shape or a list of numbers."""
    items = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else ()
    return reduce(combine, items) if any(map(kind_of, items)) and all(map(is_scalar, items)) else None


def _numpy_round(_: Reader, __: Any, x: Any, *digits: Any) -> Any:
    return (np.rint(x) if kind_of(x) is float else x) if kind_of(x) and not digits else None


def _attention(*args: Any, **kwargs: Any) -> Any:
    """Decoders pass `is_causal=length > 1`. Elsewhere it costs a trace to learn that a bool is needed."""
    args, kwargs = map_numbers(lambda n: bool(n) if kind_of(n) is bool else n, (args, kwargs))
    return C._nn.scaled_dot_product_attention(*args, **kwargs)


def _is_tensor(_: Reader, __: Any, *args: Any) -> Any:
    return False if type(args[0]) is Number else None


def _isinstance(x: Any, kinds: Any) -> bool:
    return isinstance(kind() if (kind := kind_of(x)) else x, kinds)


def _type(*args: Any, **kwargs: Any) -> Any:
    return args[0].kind if isinstance(args[0], Lazy) else kind_of(args[0]) or type(*args, **kwargs)


_int, _float = (_while_tracing(kind, _function) for kind in (int, float))
_enumerate = _while_tracing(enumerate, series.numbered)
_min, _max = (_while_tracing(plain, _extreme) for plain in (min, max))

BUILT_INS = with_type(
    {
        "len": _while_tracing(len, _length),
        "int": shadow_of(int, _int),
        "float": shadow_of(float, _float),
        "min": _min,
        "max": _max,
        "sum": _while_tracing(sum, _total),
        "isinstance": _isinstance,
        "range": shadow_of(range, _while_tracing(range, series.counted)),
        "enumerate": shadow_of(enumerate, lambda iterable, start=0: _enumerate(iterable, start)),
        "zip": shadow_of(zip, _while_tracing(zip, series.zipped)),
    },
    _type,
)
"""By name. One that is a type goes through `shadow_of`."""

_FOLLOWERS: dict[Any, dict[str, Callable[..., Any]]] = {
    math: dict[str, Any].fromkeys(arithmetic.MATH, _function),
    torch: {"is_tensor": _is_tensor},
    np: {
        "prod": partial(_reduction, operator.mul),
        "sum": partial(_reduction, operator.add),
        "min": partial(_reduction, _min),
        "max": partial(_reduction, _max),
        "round": _numpy_round,
    },
}
_FUNCTIONS = {
    id(getattr(module, name)): _while_tracing(getattr(module, name), follow)
    for module, followers in _FOLLOWERS.items()
    for name, follow in followers.items()
}
"""By the identity of the plain one, since a module may import that under any name."""
_FUNCTIONS |= {id(C._nn.scaled_dot_product_attention): _attention, **constructors.SHADOWS}

SYMBOLIC: dict[str, Callable[..., Any]] = {
    "sym_int": _int,
    "sym_float": _float,
    "sym_min": _min,
    "sym_max": _max,
    "sym_sum": lambda *items: sum(items[0] if isinstance(items[0], list | tuple) else items),
    "sym_not": lambda x: x == 0,
    "sym_ite": lambda condition, a, b: a if frozen(condition) else b,
    "sym_sqrt": _FUNCTIONS[id(math.sqrt)],
}
"""PyTorch's own versions, which know only its symbols."""

NAMES = {*BUILT_INS, *arithmetic.MATH} - {"type", "isinstance", "sum"}
"""Those by which a module without shadows may have frozen a number."""


@contextmanager
def shadowing(shadows: Shadows, reader: Reader) -> Iterator[None]:
    def functions(namespace: Namespace) -> Namespace:
        return {name: _FUNCTIONS[id(x)] for name, x in namespace.items() if id(x) in _FUNCTIONS}

    modules = [x for x in shadows.namespaces.values() if reader.may_shadow(str(x.get("__name__")))]
    replacements = [(x, shadows.replacements(x, BUILT_INS) | functions(x)) for x in modules]
    replacements += ((vars(module), functions(vars(module))) for module in (*_FOLLOWERS, torch.nn.functional))
    token = _reader.set(reader)
    try:
        with placed(replacements), constructors.following_tensor():
            yield
    finally:
        _reader.reset(token)
