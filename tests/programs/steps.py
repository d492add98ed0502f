"""The lines of a program. Each step takes the source so far and a tensor's name, and gives Python text.

Floats stay multiples of a power of two, so that no rounding can tip a comparison. Only `ending` rounds.
"""

from .source import require

_TYPES = ("torch.float32", "torch.float32", "torch.int64", "torch.int64", "torch.int32", "torch.bool")


def size(s, x=None):
    x = x or s.tensor(lambda x: x.ndim)
    return s.pick("{}.shape[{}]", "{}.size({})").format(x, s.axis(x))


def integer(s):
    n = size(s)
    if (variables := s.named(int)) and s.chance(0.5):
        return s.pick(*variables)
    if s.chance(0.2):
        k = s.pick(2, 3, 4)
        calls = [f"min({n}, {k})", f"max({n}, {size(s)})", f"len({s.tensor(lambda x: x.ndim)})"]
        return s.pick(*calls, f"int({n} * 1.5)", f"math.ceil({n} / {k})")
    forms = [f"{n} // 2", f"({n} - 1)", f"({n} + 1) // 2", f"-{n} // 2", f"{n} % 3", f"({n} - {size(s)})"]
    return s.pick(n, n, f"({s.pick(*forms)})", f"{s.tensor()}.numel()")


def number(s):
    if s.chance(0.25):
        return s.pick(integer(s), integer(s), f"({integer(s)} / 2)", f"({integer(s)} * 0.5)")
    return s.pick("0", "1", "2", "3", "-1", "-3", "7", "0.5", "-1.5", "2.0", "True")


def operand(s):
    """Whether it broadcasts is found out by running it."""
    y = s.tensor()
    return s.pick(number(s), number(s), y, y, y, f"{y}.sum()", f"torch.tensor({s.pick(2, -1, 0.5, True)})")


def like(s, x):
    """Other values of the same shape and type, in memory of their own."""
    y = s.tensor()
    return s.pick(
        f"({x} + {operand(s)}).to({x}.dtype)", f"({x} == 0).to({x}.dtype)", f"{y}.to({x}.dtype) * 1"
    )


def mask(s, x):
    return s.pick(f"({x} {s.pick('>', '<', '!=', '>=')} {operand(s)})", f"({x} > 0)", f"{s.tensor()}.bool()")


def below(x, n):
    return f"{x}.long() % 7 * {n} // 7"


def positions(s, x, axis, negative=True):
    """Indices along the axis, which may repeat."""
    n, y = f"{x}.shape[{axis}]", s.tensor(lambda y: y.ndim < 3)
    shift = s.pick("", f" - {n}") if negative else ""
    return s.pick(f"({below(y, n)}{shift})", f"({below(y, n)}{shift}).flatten()", distinct(s, x, axis))


def distinct(s, x, axis):
    n = f"{x}.shape[{axis}]"
    return s.pick(f"torch.arange({n})", f"torch.arange({n}).flip(0)", f"torch.arange(0, {n}, 2)")


def span(s):
    start, stop = (s.pick("", "", "", 0, 1, 1, 2, -1, -2, 9, integer(s)) for _ in range(2))
    return f"{start}:{stop}{s.pick('', '', '', ':2', ':3')}"


def basic(s, x):
    items = [
        s.pick(":", ":", span(s), span(s), span(s), "0", "-1", s.pick("1", "-2", f"{size(s)} // 2"))
        for _ in range(s.draws.randint(min(1, s[x].ndim), s[x].ndim))
    ]
    for extra, share in (("None", 0.15), ("...", 0.25 if items else 1)):
        if s.chance(share):
            items.insert(s.draws.randint(0, len(items)), extra)
    return ", ".join(items)


def advanced(s, x, repeats=True):
    require(rank := s[x].ndim)
    axis, items = s.draws.randrange(rank), [s.pick(":", ":", ":", span(s), "-1") for _ in range(rank)]
    rows = f"{x}.movedim({axis}, 0).unsqueeze(-1).flatten(1).sum(1)"
    backwards = f"-1 - {distinct(s, x, axis)}"
    items[axis] = s.pick(positions(s, x, axis) if repeats else backwards, backwards, f"{rows} > 0", "[-1]")
    if (other := s.draws.randrange(rank)) != axis and s.chance(0.4):
        items[other] = s.pick(positions(s, x, other), f"{distinct(s, x, other)}[:, None]", "[0]", "[0, -1]")
    leading, trailing = f"{x}.sum(-1) > 0", f"{s.pick(':', '...')}, {x}.sum(0) > 0"
    return s.pick(*[", ".join(items[: s.draws.randint(axis + 1, rank)])] * 4, mask(s, x), leading, trailing)


def sliced(s, x):
    return f"{x}[{basic(s, x)}]"


def permuted(s, x):
    a, b, order = s.axis(x), s.axis(x), s.draws.sample(range(s[x].ndim), s[x].ndim)
    return x + s.pick(f".transpose({a}, {b})", f".permute({order})", f".movedim({a}, {b})", ".t()", ".mT")


def reshaped(s, x):
    a, method = s.axis(x), s.pick("reshape", "reshape", "view")
    shape = s.pick("-1", f"{size(s, x)}, -1", f"-1, {size(s, x)}", f"1, {x}.numel()", f"{x}.shape[::-1]")
    flattened = s.pick(".flatten()", f".flatten({a})", f".flatten(0, {a})", ".ravel()")
    rare = s.pick(f".unflatten({a}, (1, -1))", f".{method}_as({s.tensor()})", f".to({s.pick(*_TYPES)})")
    return x + s.pick(f".{method}({shape})", f".{method}({shape})", flattened, ".contiguous()", rare)


def other_view(s, x):
    a, b = s.axis(x), s.axis(x)
    return x + s.pick(
        f".unsqueeze({a})",
        s.pick(f".squeeze({a})", f".unsqueeze({a}).squeeze({a})", ".squeeze()", ".detach()"),
        f".select({a}, {s.pick(0, -1, 1)})",
        f".narrow({a}, {s.pick(0, 1, -1)}, {s.pick(1, f'{x}.shape[{a}] // 2')})",
        s.pick(f".expand({s.pick(2, size(s))}, *{x}.shape)", f".expand_as({s.tensor()})"),
        f".unsqueeze(-1).expand({'-1, ' * s[x].ndim}{s.pick(1, 2, size(s))})",
        f".unfold({a}, {s.pick(1, 2, 2)}, {s.pick(1, 2, 3)})",
        f".diagonal({s.pick(0, 0, 1, -1)}, {a}, {b})",
    )


def piece(s, x):
    a = s.axis(x)
    cut = s.pick(
        f"chunk({s.pick(2, 3)}, {a})",
        f"tensor_split({s.pick(2, 3, [1], [1, -1])}, {a})",
        f"split([1, {x}.shape[{a}] - 1], {a})",
        s.pick(f"split(2, {a})", f"unbind({a})", f"split(({x}.shape[{a}] + 1) // 2, {a})"),
    )
    return f"{x}.{cut}[{s.pick(0, 1, -1)}]"


def view(s, x):
    return s.pick(sliced, sliced, sliced, permuted, permuted, reshaped, reshaped, other_view, other_view)(
        s, x
    )


def arithmetic(s, x):
    y, divisor = operand(s), s.pick("2", "-3", "0.5", f"({size(s)} + 1)", f"({s.tensor()}.abs() + 1)")
    return s.pick(
        f"{x} {s.pick(*'+-*+*')} {y}",
        f"{y} {s.pick(*'+-*')} {x}",
        f"{x} {s.pick('//', '%')} {divisor}",
        f"{x} {s.pick('<', '<=', '==', '!=', '>', '>=')} {y}",
        f"{x} {s.pick(*'&|^')} {y}",
        s.pick(f"-{x}", f"~{x}", f"{x}.abs()", f"{x}.sign()", f"{x}.floor()", f"{x}.relu()", f"{x} ** 2"),
        s.pick(f"{x} / 4", f"{x}.fmod({divisor})", f"{x}.div({divisor}, rounding_mode='trunc')"),
        s.pick(f"{x}.clamp(min={y})", f"{x}.clamp(-2, {number(s)})", f"{x}.add({y}, alpha=2)"),
        f"torch.{s.pick('maximum', 'minimum', 'logical_and', 'logical_xor')}({x}, {s.tensor()})",
        s.pick(f"torch.where({mask(s, x)}, {x}, {y})", f"{x}.masked_fill({mask(s, x)}, {number(s)})"),
        s.pick(f"{x}.to({s.pick(*_TYPES)})", f"{x}.clone()", f"{x}.double()", f"{x}.type_as({s.tensor()})"),
    )


def reduced(s, x):
    a = s.axis(x)
    name, keeps = s.pick("sum", "sum", "amax", "amin", "any", "all", "argmax"), s.pick("", ", keepdim=True")
    return x + s.pick(
        f".{name}({a}{keeps})",
        f".{name}({a}{keeps})",
        f".{s.pick(name, 'max', 'count_nonzero')}()",
        f".{s.pick('max', 'min')}({a}{keeps})[{s.pick(0, 1)}]",
        s.pick(f".cumsum({a})", f".sort(dim={a}, stable=True)[{s.pick(0, 1)}]", f".sum(({a}, {s.axis(x)}))"),
    )


def gathered(s, x):
    a = s.axis(x)
    index = f"({below(x, f'{x}.shape[{a}]')})"
    return x + s.pick(
        f"[{advanced(s, x)}]",
        f"[{advanced(s, x)}]",
        f"[{advanced(s, x)}]",
        s.pick(f".gather({a}, {index})", f".gather({a}, {index}[{span(s)}])"),
        f".index_select({a}, {positions(s, x, a, negative=False)})",
        s.pick(f".masked_select({mask(s, x)})", ".nonzero()", f".take({positions(s, x, a)})"),
        scattering(s, x).replace("_(", "(", 1),
    )


def joined(s, x):
    a, y = s.axis(x), s.pick(s.tensor(), like(s, x))
    return s.pick(
        f"torch.{s.pick('cat', 'stack')}([{x}, {y}], {a})",
        f"torch.cat([{y}, {sliced(s, x)}, {x}], {a})",
        x + s.pick(f".flip({a})", f".roll({s.pick(1, -2, integer(s))}, {a})", ".tril()", ".triu(1)"),
        x + s.pick(f".repeat({[s.pick(1, 2) for _ in s[x].shape]})", f".repeat_interleave(2, {a})"),
    )


def made(s, x):
    return s.pick(
        f"torch.{s.pick('zeros', 'ones')}_like({x})",
        f"{x}.new_zeros({x}.shape)",
        f"torch.zeros({size(s)}, {size(s)}, dtype={s.pick(*_TYPES)})",
        f"torch.full(({size(s)},), {number(s)})",
        f"torch.arange({s.pick('', '-1, ')}{size(s)})",
        s.pick(f"torch.tensor([{size(s)}, 2])", "torch.tensor([1.0, -2.0])", f"torch.eye({size(s)})"),
    )


def scattering(s, x):
    a = s.axis(x)
    index, rows = below(x, f"{x}.shape[{a}]"), distinct(s, x, a)
    order = f"({x} * 1).argsort(dim={a}, stable=True)"
    return s.pick(
        f".scatter_({a}, {index}, {number(s)})",
        f".scatter_({a}, {order}, {like(s, x)})",
        f".scatter_add_({a}, {index}, {like(s, x)})",
        f".scatter_reduce_({a}, {index}, {like(s, x)}, '{s.pick('amax', 'amin', 'sum')}')",
        f".index_fill_({a}, {positions(s, x, a)}, {number(s)})",
        f".index_{s.pick('add', 'copy')}_({a}, {rows}, {like(s, x)}.index_select({a}, {rows}))",
        f".index_put_(({positions(s, x, 0)},), {x}.new_ones(()), accumulate=True)",
        f".masked_scatter_({mask(s, x)}, {like(s, x)})",
    )


def updated(s, x):
    y = operand(s)
    return x + s.pick(
        f" {s.pick(*'++-*&|^')}= {y}",
        f".{s.pick('add', 'sub', 'mul', 'copy', 'copy', 'fill', 'clamp_min', 'gt')}_({y})",
        s.pick(" //= 2", " %= 3", " /= 2", ".zero_()", ".neg_()", ".abs_()", ".relu_()", ".logical_not_()"),
        s.pick(f".masked_fill_({mask(s, x)}, {number(s)})", ".clamp_(-1, 2)", ".tril_()", ".pow_(2)"),
    )


def assigned(s, x):
    target = f"{x}[{basic(s, x) if s.chance(0.6) else advanced(s, x, repeats=False)}]"
    value = s.pick(number(s), operand(s), like(s, target), sliced(s, s.tensor()))
    return f"{target} {s.pick('=', '=', '=', '+=', '+=', '*=', '-=')} {value}"


def scattered(s, x):
    return x + scattering(s, x)


def written_out(s, x):
    require(s[x].numel())  # PyTorch would resize it, over whatever memory follows.
    y, z = s.pick(s.tensor(), like(s, x)), s.tensor()
    return s.pick(
        f"torch.{s.pick('add', 'mul', 'maximum', 'lt')}({y}, {z}, out={x})",
        f"torch.{s.pick('neg', 'abs')}({y}, out={x})",
        f"torch.{s.pick('sum', 'cumsum', 'amax')}({y}, {s.axis(z)}, out={x})",
    )


def written_through(s, x):
    """A write to a view that has no name."""
    return f"{s.pick(view, view, piece)(s, x)}.{s.pick('add_', 'mul_', 'fill_', 'copy_')}({operand(s)})"


def turned(s, x):
    a, b = s.axis(x), s.axis(x)
    return x + s.pick(
        f".unsqueeze_({a})", f".transpose_({a}, {b})", ".t_()", f".unsqueeze_({a}).squeeze_({a})"
    )


def ending(s, x):
    """ONNX leaves the mean of nothing to the runtime."""
    return s.pick(
        f"{x} / 3", f"{x} / {size(s)}", f"{x}.float().mean({s.axis(x)}).nan_to_num()", f"{x}.sigmoid()"
    )


EXPRESSIONS = {view: 24, piece: 2, arithmetic: 12, reduced: 5, gathered: 7, joined: 4, made: 3}
STATEMENTS = {updated: 10, assigned: 12, scattered: 3, written_out: 2, written_through: 4, turned: 0.7}
"""With how often each is taken."""
