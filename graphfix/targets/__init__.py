"""The runtimes' profiles, which are the TOML files beside this one, and reading any such file."""

import os
import tomllib
from collections.abc import Callable, Collection, Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from onnx import defs, helper

from ..errors import OptionError
from ..runtimes import RUNTIMES
from ..standard.profile import Limit, Profile, type_name
from ..standard.vendor import vendor_schema
from ..text import suggestion

_FOLDER = Path(__file__).parent
_MAX_BYTES = 2**20
_MAX_DEPTH = 8
_BARS = ("without", "slow")
_TABLES = ("limits", "workarounds")
_TYPES = {type_name(code): code for code in helper.get_all_tensor_dtypes()}


class _Fault(Exception):
    """What is wrong with a value in a profile."""


def load_profile(target: str | os.PathLike[str]) -> Profile:
    """A built-in profile by its name, or the user's by its path."""
    return Profile(**_fields(target, Path(), depth=0))


def _fields(target: str | os.PathLike[str], folder: Path, depth: int) -> dict[str, Any]:
    """With those of the profile that it extends."""
    built_in = {path.stem: path for path in sorted(_FOLDER.glob("*.toml"))}
    path = built_in[target] if isinstance(target, str) and target in built_in else folder / target
    try:
        if not path.is_file():
            raise OptionError(
                f"there is no target {os.fspath(target)!r}{suggestion(os.fspath(target), built_in)}. "
                f"Give one of {', '.join(built_in)}, or the path of a profile."
            )
        if path.stat().st_size > _MAX_BYTES:
            raise _Fault("it is too large to be one")
        if depth > _MAX_DEPTH:
            raise _Fault("it extends itself")
        own = {"name": path.stem, "tested_on": ""} | _parse(path.read_text(encoding="utf-8-sig"))
        if own["name"] in RUNTIMES:
            own.setdefault("runtime", own["name"])
        base = _fields(own.pop("extends"), path.parent, depth + 1) if "extends" in own else {}
        fields = _extended(base, own)
        if "opsets" not in fields:
            raise _Fault("`opsets` is missing")
        return fields
    except (OSError, ValueError, RecursionError, _Fault) as error:
        raise OptionError(
            f"cannot use the profile {path}: {error}. docs/runtimes.md describes the format."
        ) from error


def _extended(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """What a profile bars adds up. Any other key replaces the base's."""
    bars = {key: base[key] | own[key] for key in _BARS if key in base and key in own}
    for key in _TABLES:
        theirs, ours = base.get(key, {}), own.get(key, {})
        bars[key] = {name: [*theirs.get(name, ()), *ours.get(name, ())] for name in theirs | ours}
    return base | own | bars | {"misfuses": [*base.get("misfuses", ()), *own.get("misfuses", ())]}


@cache
def standard_arguments() -> dict[str, set[str]]:
    """The names of each standard operator's inputs, outputs and attributes, in any version."""
    names: dict[str, set[str]] = {}
    for schema in defs.get_all_schemas_with_history():
        if not schema.domain:
            formals = (formal.name for formal in (*schema.inputs, *schema.outputs))
            names.setdefault(schema.name, set()).update(formals, schema.attributes)
    return names


@lru_cache(maxsize=16)
def _parse(text: str) -> dict[str, Any]:
    return _table(tomllib.loads(text), _PROFILE)


def _table(table: Any, uses: dict[str, Callable[[Any], Any]], required: str | None = None) -> dict[str, Any]:
    fields = {}
    for key, value in _of(dict, table).items():
        if key not in uses:
            raise _Fault(f"there is no key {key!r}{suggestion(key, uses)}")
        try:
            fields[key] = uses[key](value)
        except _Fault as fault:
            raise _Fault(f"in `{key}`, {fault}") from None
    if required and required not in fields:
        raise _Fault(f"`{required}` is missing")
    return fields


def _of(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        wanted = {dict: "a table", list: "a list", str: "a string", int: "an integer", bool: "true or false"}
        raise _Fault(f"{value!r:.60} is not {wanted[kind]}")
    return value


def _set_of(kind: type, value: Any) -> frozenset[Any]:
    return frozenset(_of(kind, item) for item in _of(list, value))


def _among(names: Iterable[str], known: Collection[str], what: str) -> None:
    if unknown := sorted(name for name in names if name not in known):
        raise _Fault(f"{unknown[0]!r} is not {what}{suggestion(unknown[0], known)}")


def _operators(value: Any) -> frozenset[str]:
    """A name that resembles no operator may be one of a newer onnx than the installed one."""
    names, known = _set_of(str, value), standard_arguments()
    misspelt = (name for name in names if "::" not in name and name not in known)
    _among([name for name in misspelt if suggestion(name, known, 0.9)], known, "a standard operator")
    return names


def _chain(value: Any) -> list[str]:
    _operators(value)
    if len(value) < 2:
        raise _Fault(f"{value!r:.60} is no chain of operators")
    return list(value)


def _dtypes(value: Any) -> frozenset[int]:
    if "float" in (names := _set_of(str, value)):  # The nearest name is float64, but ONNX means float32.
        raise _Fault("'float' is not a type; write float32 or float64")
    _among(names, _TYPES, "a type")
    return frozenset(_TYPES[name] for name in names)


def _narrower(value: Any) -> dict[int, int]:
    for wide, narrow in _of(dict, value).items():
        if (wide, narrow) not in (("int64", "int32"), ("float64", "float32")):
            raise _Fault(f'{wide} = {narrow!r:.60} is neither int64 = "int32" nor float64 = "float32"')
    return {_TYPES[wide]: _TYPES[narrow] for wide, narrow in value.items()}


def _max_rank(value: Any) -> int:
    if _of(int, value) < 4:
        raise _Fault(f"{value} is below 4, the rank of a batch of images")
    return int(value)


def _numbers(value: Any) -> dict[str, float]:
    return {name: x if type(x) is float else _of(int, x) for name, x in _of(dict, value).items()}


def _opsets(value: Any) -> range:
    bounds = [_of(int, item) for item in _of(list, value)]
    if len(bounds) != 2 or not 1 <= bounds[0] <= bounds[1] <= 1000:
        raise _Fault(f"{value!r:.60} is not like [11, 17], the least and the greatest")
    return range(bounds[0], bounds[1] + 1)


def _ir_version(value: Any) -> int:
    if _of(int, value) < 4:
        raise _Fault(f"{value} is below 4, the oldest that graphfix moves a model to")
    return int(value)


def _runtime(value: Any) -> str:
    _among([name := _of(str, value)], RUNTIMES, f"one of {', '.join(RUNTIMES)}")
    return str(name)


def _arguments(operator: str) -> set[str]:
    if operator in standard_arguments() or (own := vendor_schema(operator)) is None:
        return standard_arguments().get(operator, set())
    return {*own.attributes, *(parameter.name for parameter in (*own.inputs, *own.outputs))}


def _limits(value: Any) -> dict[str, list[Limit]]:
    limits: dict[str, list[Limit]] = {}
    for entry in _of(list, value):
        fields = _table(entry, _LIMIT, required="operators")
        operators, limit = fields.pop("operators"), Limit(**fields)
        if arguments := set().union(*map(_arguments, operators)):
            _among(limit.arguments, arguments, f"an argument of {', '.join(sorted(operators))}")
        for operator in operators:
            limits.setdefault(operator, []).append(limit)
    return limits


_LIMIT: dict[str, Callable[[Any], Any]] = {
    "operators": _operators,
    "opsets": _opsets,
    "dtypes": _dtypes,
    "without_dtypes": _dtypes,
    "argument_dtypes": lambda value: {name: _dtypes(types) for name, types in _of(dict, value).items()},
    "least": _numbers,
    "greatest": _numbers,
    "ranks": lambda value: _set_of(int, value),
    "unchanged_axes": lambda value: _set_of(int, value),
    "from_sizes": lambda value: _set_of(str, value),
    "attributes": lambda value: {name: _of(list, allowed) for name, allowed in _of(dict, value).items()},
    "constant": lambda value: _set_of(str, value),
    "static": lambda value: {name: _set_of(int, axes) for name, axes in _of(dict, value).items()},
    "single": lambda value: _set_of(str, value),
    "empty": lambda value: _of(bool, value),
    "unless": lambda value: Limit(**_table(value, {k: v for k, v in _LIMIT.items() if k != "operators"})),
    "absent": lambda value: _set_of(str, value),
    "present": lambda value: _set_of(str, value),
}
_PROFILE: dict[str, Callable[[Any], Any]] = {
    "name": lambda value: _of(str, value),
    "tested_on": lambda value: _of(str, value),
    "extends": lambda value: _of(str, value),
    "runtime": _runtime,
    "opsets": _opsets,
    "ir_version": _ir_version,
    "functions": lambda value: _of(bool, value),
    "dynamic_control": lambda value: _of(bool, value),
    "tiles_attention": lambda value: _of(bool, value),
    "domains": lambda value: _set_of(str, value),
    "dtypes": _dtypes,
    "computes_in": _narrower,
    "rounds_integers": _operators,
    "max_rank": _max_rank,
    "interface": _dtypes,
    "operators": _operators,
    "vendor_operators": lambda value: _set_of(str, value),
    "without": _operators,
    "slow": _operators,
    "limits": _limits,
    "misfuses": lambda value: list(map(_chain, _of(list, value))),
    "workarounds": lambda value: {name: _operators(names) for name, names in _of(dict, value).items()},
}
