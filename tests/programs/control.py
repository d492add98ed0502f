"""Branches and loops on sizes. A step gives Python text, or that and a definition that it needs."""

from contextlib import suppress
from textwrap import indent

from . import steps
from .source import Unfit, require
from .steps import integer, size


def condition(s, depth=1):
    if depth and s.chance(0.3):
        a, b = condition(s, depth - 1), condition(s, depth - 1)
        return s.pick(f"{a} and {b}", f"{a} or {b}", f"not {a}", f"not ({a} and {b})")
    if (flags := s.named(bool)) and s.chance(0.4):
        return s.pick(*flags)
    n, k = s.pick(size(s), size(s), integer(s)), s.pick(1, 2, 2, 3, 4)
    return s.pick(
        f"{n} {s.pick('>', '>', '<', '>=', '<=', '==', '!=')} {k}",
        f"{n} {s.pick('>', '>', '<', '>=', '<=', '==', '!=')} {k}",
        f"{n} % {k + 1} {s.pick('==', '!=', '>')} 0",
        f"{n} {s.pick('==', '<', '>=')} {size(s)}",
        s.pick(f"1 < {n} <= {k + 1}", f"{n} in (1, {k + 1})", f"{s.tensor()}.numel() > {k * k}"),
    )


def _test(s):
    """It may also be a number's truth."""
    return condition(s) if s.chance(0.9) else s.pick(f"{size(s)} % 2", f"{size(s)} - 1")


def _chain(s, sides):
    """An if, any elifs and an else. A last side of None leaves that out."""
    heads = [f"if {_test(s)}:", *(f"elif {_test(s)}:" for _ in sides[2:]), "else:"]
    return "\n".join(
        f"{head}\n{indent(side, '    ')}" for head, side in zip(heads, sides, strict=True) if side
    )


def _variant(s, x, same_sizes=False):
    """An expression of the tensor's type and rank, which may be a view of it."""
    for _ in range(8):
        with suppress(Unfit):
            text = s.pick(steps.arithmetic, steps.arithmetic, steps.view, steps.joined, steps.gathered)(s, x)
            runs = s.trial(f"side = {text}")
            require(all((run["side"].dtype, run["side"].ndim) == (s[x].dtype, s[x].ndim) for run in runs))
            require(not same_sizes or all(run["side"].shape == run[x].shape for run in runs))
            return text
    return f"{x}.clone()"


def _write(s, x):
    s.trial(text := s.pick(steps.updated, steps.assigned, steps.written_through)(s, x))
    return text


def assigning(s, x):
    v = s.fresh()
    sides = [f"{v} = {s.pick(x, *[_variant(s, x)] * 3)}" for _ in range(s.pick(2, 2, 3))]
    if s.chance(0.2):
        sides[0] = _chain(s, [sides[0], f"{v} = {_variant(s, x)}"])
    return _chain(s, sides)


def expression(s, x):
    return f"{s.fresh()} = {_variant(s, x)} if {_test(s)} else {s.pick(x, _variant(s, x))}"


def writing(s, x):
    return _chain(s, [_write(s, x), s.pick(None, None, _write(s, s.tensor()))])


def aliasing(s, x):
    """A write after the branch reaches the tensor on one side only."""
    v, copy = s.fresh(), s.pick(f"{x}.clone()", _variant(s, x, same_sizes=True))
    sides = s.draws.sample([f"{v} = {s.pick(x, f'{x}[...]')}", f"{v} = {copy}"], 2)
    return f"{_chain(s, sides)}\n{s.pick(v, x)}{s.pick('.add_(1)', '.mul_(2)', '.zero_()')}"


def many(s, x):
    """Independent branches, more than could be traced path by path."""
    v, n = s.fresh(), size(s)
    tests = [s.pick(f"{n} > {k}", f"({n} + {k}) % 3 == 0", condition(s)) for k in range(s.pick(4, 7))]
    changes = [s.pick(f"{v} + {k}", f"{k} - {v}", f"{v}.abs()") for k in range(len(tests))]
    branches = (f"if {test}:\n    {v} = {change}" for test, change in zip(tests, changes, strict=True))
    return "\n".join([f"{v} = {x} * 1", *branches])


def numbers(s, x):
    """Python's numbers and bools, for later steps as well."""
    n, b, v, a = s.fresh("n"), s.fresh("b"), s.fresh(), s.axis(x)
    values, flags = [0, 1, 2, 3, size(s), f"{size(s)} // 2"], [True, False, condition(s, 0)]
    sides = [f"{n} = {s.pick(*values)}\n{b} = {s.pick(*flags)}" for _ in range(s.pick(2, 2, 3))]
    use = s.pick(f"{x} * {n}", f"{x}[..., :{n}]", f"{x}.roll({n}, {a})", f"{x}[{n}:] if {b} else {x}")
    return f"{_chain(s, sides)}\n{v} = {use}"


def containers(s, x):
    v, y, n = s.fresh(), _variant(s, x, same_sizes=True), integer(s)
    whole = s.pick("torch.stack(_items)", "_items[-1] * len(_items)", "sum(_items[1:], _items[0])")
    lines = s.pick(
        [f"_items = [{x}]", _chain(s, [f"_items.append({y})", None]), f"{v} = {whole}"],
        [
            f"_items = [{x}, 1]",
            _chain(s, [f"_items[0] = {y}", f"_items[1] = {n}"]),
            f"{v} = _items[0] * _items[1]",
        ],
        [
            f"_d = dict(x={x}, n=2)",
            _chain(s, [f"_d['x'] = {y}\n_d['n'] += {n}", None]),
            f"{v} = _d['x'] + _d['n']",
        ],
        [
            "_shifts = [1, 2]",
            *(_chain(s, [f"_shifts[{index}] = 0", None]) for index in (0, 1)),
            f"{v} = {x}.roll(_shifts, (0, -1)) if sum(_shifts) > 0 else {x}",
        ],
    )
    return "\n".join(lines)


def exclusive(s, x):
    """A side that fails at the sizes of the other."""
    v, a, k = s.fresh(), s.axis(x) % s[x].ndim, s.pick(2, 3)
    n = f"{x}.shape[{a}]"
    test, own, other = s.pick(
        (f"{n} % {k} == 0", f"{x}.unflatten({a}, ({n} // {k}, {k})).select({a + 1}, 0)", x),
        (f"{n} > {k}", f"{x}.select({a}, {k})", f"{x}.sum({a}).to({x}.dtype)"),
        (f"{n} == 1", f"{x}.expand([3 if _a == {a} else -1 for _a in range({s[x].ndim})])", f"{x}.flip({a})"),
        (f"{n} >= {k}", f"{x}.narrow({a}, 0, {k})", f"torch.cat([{x}, {x}], {a})"),
        (f"{n} == {k}", f"{x}.movedim({a}, -1).reshape(-1, {k})", f"{x}.reshape(-1, 1)"),
        (f"{n} > 0", f"{x}.amax({a})", f"{x}.sum({a}).to({x}.dtype)"),
    )
    return f"if {test}:\n    {v} = {own}\nelse:\n    {v} = {other}"


def padding(s, x):
    require(s[x].ndim)
    v, n, k = s.fresh(), f"{x}.shape[-1]", s.pick(2, 3, 4)
    return f"{v} = {x}\n" + s.pick(
        f"if {n} % {k}:\n    {v} = F.pad({v}, (0, {k} - {n} % {k}))\n"
        f"{v} = {v}.unflatten(-1, ({v}.shape[-1] // {k}, {k}))",
        f"_pad = ({k} - {n} % {k}) % {k}\nif _pad > 0:\n    {v} = F.pad({v}, (0, _pad))\n{v} = {v}.flip(-1)\n"
        f"if _pad > 0:\n    {v} = {v}[..., :{s.pick(n, '-_pad')}]",
        f"if {n} > {k}:\n    {v} = {v}[..., {s.pick(f':{k}', f'-{k}:')}]",
        f"if {n} < {k}:\n    {v} = F.pad({v}, ({k} - {n}, 0))\nelif {n} > {k}:\n    {v} = {v}[..., :{k}]",
        f"{v} = F.pad({v}, (0, math.ceil({n} / {k}) * {k} - {n}))",
    )


def helper(s, x):
    """A function or a module that returns early, and may be called twice."""
    require(s[x].ndim)
    name, k = s.fresh("helper"), s.pick(1, 2, 3)
    first, second = (
        s.pick("t", "t * 2", "t[..., :1]", "t.flip(0)"),
        s.pick("t + t", f"t[{k}:]", "t.add_(t.clone())"),
    )
    test = s.pick(f"t.shape[0] > {k}", f"len(t) % 2 == {k % 2}", "t.size(-1) == 1", "t.size(0) < t.size(-1)")
    body = f"if {test}:\n    return {first}.to(t.dtype)\nif n > {k}:\n    t = {second}\nreturn t"
    function = f"def {name}(t, n):\n{indent(body, '    ')}"
    method = f"def forward(self, t, n):\n{indent(body, '    ')}"
    module = f"class _{name}(torch.nn.Module):\n{indent(method, '    ')}\n{name} = _{name}()"
    call = f"{name}({x}, {integer(s)})"
    return f"{s.fresh()} = {s.pick(call, f'{name}({call}, {size(s)})')}", s.pick(function, module)


def counted(s, x):
    v, a = s.fresh(), s.axis(x)
    n, row = f"{x}.shape[{a}]", f"{x}.select({a}, _i)"
    head = f"for _i in range({s.pick(n, n, n, f'1, {n}', f'0, {n}, 2', f'{n} - 1, -1, -1')}):"
    start, end = f"{v} = {x}.sum({a})", f"{v} = torch.stack(_rows, {s.pick(0, -1)})"
    step = s.pick(f"{v} + {row} * _i", f"{row} * 2 - {v}", f"torch.maximum(-{v}, {row} * 1)")
    write = f"{v}.select({a}, _i).copy_({x}.narrow({a}, 0, _i + 1).amax({a}))"
    pairs = f"for _i in range(0, {x}.shape[0], 2):\n    _parts.append({x}[_i:_i + 2].flip(0))"
    return s.pick(
        f"{start}\n{head}\n    {v} = {step}",
        f"{start}\n_rows = []\n{head}\n    {v} = {step}\n    _rows.append({v})\n{end}",
        f"{v} = torch.zeros_like({x})\n{head}\n    {write}",
        f"_parts = []\n{pairs}\n{v} = torch.cat(_parts)",
        f"{v} = {x} * 1\nfor _i in range({integer(s)}):\n    {v} = {v} + {s.pick(1, '_i')}",
        f"{start}\n{head}\n    if _i % 2 == 0:\n        {v} = {v} + {row}",
    )


def rows(s, x):
    require(s[x].ndim)
    v = s.fresh()
    return s.pick(
        f"{v} = {x}.sum(0)\nfor _row in {x}:\n    {v} = _row * 2 - {v}",
        f"{v} = {x}.sum(0)\nfor _i, _row in enumerate({x}):\n    {v} = {v} + _row * _i",
        f"_rows = []\nfor _row in {x}:\n    _rows.append(_row * 2)\n{v} = torch.stack(_rows)",
        f"{v} = torch.stack([_row + 1 for _row in {x}])",
    )


def repeating(s, x):
    require(s[x].ndim)
    v, n = s.fresh(), s.fresh("n")
    return s.pick(
        f"{v} = {x}\nwhile {v}.shape[0] > {s.pick(1, 2)}:\n    {v} = {v}[::2]",
        f"{v} = {x}\nwhile 0 < {v}.shape[-1] < 5:\n    {v} = torch.cat([{v}, {v}.flip(-1)], -1)",
        f"{v}, {n} = {x} * 1, {size(s)}\nwhile {n} > 1:\n    {n} //= 2\n    {v} = {v} + {n}",
        f"{v}, {n} = {x}.sum(0), 0\nwhile {n} < {x}.shape[0]:\n    {v} = {v} + {x}[{n}]\n    {n} += 2",
    )


def early_return(s, results):
    with suppress(Unfit):
        others = [s.pick(x, _variant(s, x)) for x in results]
        return [f"if {condition(s)}:\n    return {', '.join(others)},"]
    return []


STEPS = {assigning: 6, expression: 4, writing: 5, aliasing: 2, many: 1, numbers: 4, containers: 3}
STEPS |= {exclusive: 3, padding: 4, helper: 3, counted: 3, rows: 1, repeating: 1.5}
"""With how often each is taken."""
