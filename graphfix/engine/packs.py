"""Loading rules from installed packs, modules, files and single functions."""

import functools
import importlib
import importlib.metadata
import inspect
import os
import pkgutil
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn, TypeAlias

from ..aten import overloads
from ..errors import RuleError
from ..language.definitions import LOWERINGS, OPERATORS, PATTERNS
from .recording import trace
from .rules import BUILT_IN, Pattern, Rule, RuleSet, blamed_on, canonical

RuleSource: TypeAlias = str | os.PathLike[str] | ModuleType | Callable[..., Any]

ENTRY_POINTS = "graphfix.rules"
_MARKS = OPERATORS, LOWERINGS, PATTERNS


def load_rules(sources: Iterable[RuleSource] = ()) -> RuleSet:
    """graphfix's own pack, then other installed packs, then `sources`. Later ones win."""
    installed, known = _installed(*_entry_points(*((place, _changed_at(place)) for place in sys.path)))
    rules, seen = (
        RuleSet(dict(installed.rules), list(installed.patterns), dict(installed.lowerings)),
        set(known),
    )
    for source in sources:
        holder: object
        if isinstance(source, str | os.PathLike):
            name, holder = os.fspath(source), _import(os.fspath(source))
        else:
            name, holder = getattr(source, "__name__", "rules"), source
        with blamed_on(f"loading {name}", ""):
            functions = list(_marked(holder))
        if not functions:
            raise RuleError(
                f'{name} has no rules. Mark each function with @rule("Operator") or @pattern(...).'
            )
        imported = seen if isinstance(holder, ModuleType) else set()  # A pack may call another's rules.
        _add(rules, name, [function for function in functions if function not in imported])
        seen.update(functions)
    return rules


@functools.lru_cache(maxsize=1)
def _entry_points(*_path: object) -> importlib.metadata.EntryPoints:
    """That reads a file of every installed package, so it is done again only if the path has changed."""
    return importlib.metadata.entry_points(group=ENTRY_POINTS)


def _changed_at(folder: str) -> int | None:
    with suppress(OSError, TypeError, ValueError):  # Anything may be on the path.
        return Path(folder).stat().st_mtime_ns
    return None


@functools.lru_cache(maxsize=1)
def _installed(*entries: importlib.metadata.EntryPoint) -> tuple[RuleSet, set[Callable[..., Any]]]:
    """Their rules and functions. Gathering those takes longer than fixing a small model."""
    rules, seen = RuleSet(), set[Callable[..., Any]]()
    for entry in sorted(entries, key=lambda entry: (entry.name != BUILT_IN, entry.name)):
        with blamed_on(f"the installed rule pack {entry.name!r} ({entry.value})", ""):
            functions = list(_marked(entry.load()))
        _add(rules, entry.name, [function for function in functions if function not in seen])
        seen.update(functions)
    return rules, seen


def _add(rules: RuleSet, pack: str, functions: Iterable[Callable[..., Any]]) -> None:
    added: defaultdict[str, dict[str, Rule]] = defaultdict(dict)
    patterns, lowerings = [], defaultdict(list)
    for function in dict.fromkeys(functions):
        rule = Rule(function, pack)
        for name in map(canonical, getattr(function, OPERATORS, ())):
            operator, overload = _split(name, rule)
            if other := added[operator].get(overload):
                raise RuleError(
                    f"{pack} has two rules for {name}: `{other.name}` and `{rule.name}`. Remove one."
                )
            added[operator][overload] = rule
        for operator, cost in getattr(function, LOWERINGS, ()):
            lowerings[operator].append((rule, cost))
        for target in getattr(function, PATTERNS, ()):
            with blamed_on(f"the pattern of `{rule.name}`", rule.filename):
                variables = inspect.signature(target).parameters
                for name, parameter in rule.signature.parameters.items():
                    is_open = parameter.kind is parameter.VAR_KEYWORD
                    if name not in variables and parameter.default is parameter.empty and not is_open:
                        raise TypeError(f"`{name}` is not one of its variables: {', '.join(variables)}")
                patterns.append(Pattern(trace(target), rule))
    for operator, by_overload in added.items():
        rules.add(operator, by_overload)
    rules.lowerings |= {name: new + rules.lowerings.get(name, []) for name, new in lowerings.items()}
    rules.patterns[:0] = patterns


def _split(name: str, rule: Rule) -> tuple[str, str]:
    """The operator and the overload, which only ATen's have. PyTorch prints one as `aten.sum.default`."""
    if not (found := re.fullmatch(r"aten(?:::|\.)(\w+)\.(\w+)", name)):
        return name, ""
    operator, overload = f"aten::{found[1]}", found[2]
    if (schema := overloads(operator).get(overload)) is None:
        known = ", ".join(map(str, (overloads(operator) or overloads(operator.removesuffix("_"))).values()))
        step = f"Write one of {known}" if known else "Check the operator's name, or leave out the overload"
        raise RuleError(f"{rule} names {name}, which graphfix does not know. {step}.")
    if not (rule.is_built_in or rule.edits_graph) and (misfit := rule.signature.misfit(schema)):
        names = ", ".join(formal.name.lower() for formal in schema.formals)
        raise RuleError(f"{rule} does not fit {schema}({names}): {misfit}.")
    return operator, overload


def _marked(holder: object) -> Iterator[Callable[..., Any]]:
    """The rules and patterns in a module or a whole package, or the function itself."""
    candidates = [holder]
    if isinstance(holder, ModuleType):
        inner = pkgutil.walk_packages(getattr(holder, "__path__", []), f"{holder.__name__}.")
        modules = [importlib.import_module(x.name) for x in inner if not x.name.endswith(".__main__")]
        candidates = [item for module in (holder, *modules) for item in vars(module).values()]
    for item in candidates:
        if callable(item) and not getattr(item, "__dict__", {}).keys().isdisjoint(_MARKS):
            yield item


def _import(name: str) -> ModuleType:
    """A file, a package's folder or an importable module. The working directory comes first."""
    stem = name if Path(name).exists() else name.replace(".", "/")
    for path in (Path(name), Path(f"{stem}.py"), Path(stem, "__init__.py")):
        if path.is_file():
            return _run(path.resolve())
    if Path(name).is_dir():
        raise RuleError(f"the folder {name} has no __init__.py. Add one, or name each rule file.")
    if name.endswith(".py") or not all(part.isidentifier() for part in name.split(".")):
        raise RuleError(f"there is no rule file {name}. Check the path given for the rules.")
    with blamed_on(f"importing the rules {name!r}", ""):
        return importlib.import_module(name)


class _UncachedLoader(SourceFileLoader):
    """Cached bytecode goes by the size and the second, so it can hide an edit."""

    def path_stats(self, path: str) -> NoReturn:
        raise OSError


def _run(path: Path) -> ModuleType:
    """Run a rule file anew. Its folder is a private package, and is on the path as a script's is."""
    own = path.parent if path.name == "__init__.py" else path
    root, folder = f"_graphfix_rules_{abs(hash(path))}", str(own.parent)
    for stale in [name for name in sys.modules if name.startswith(f"{root}.")]:
        del sys.modules[stale]
    sys.modules[root] = module_from_spec(ModuleSpec(root, None, is_package=True))
    sys.modules[root].__path__.append(folder)
    loader = _UncachedLoader(f"{root}.{own.name.partition('.')[0]}", str(path))
    module = sys.modules[loader.name] = module_from_spec(spec_from_loader(loader.name, loader))  # type: ignore[arg-type]
    sys.path.append(folder)
    try:
        with blamed_on(f"the rule file {path}", str(path)):
            loader.exec_module(module)
    finally:
        sys.path.remove(folder)
    return module
