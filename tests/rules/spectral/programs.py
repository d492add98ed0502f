"""Random transforms with slices, paddings, assignments, shifts, scalings and filters around them."""

import random

import torch

SHORT, LONG = [2, 3, 4, 5, 7, 8, 12, 17], [96, 144, 210, 256, 263, 600]


def along(axis, index):
    return "[" + ":, " * axis + index + "]"


def assigned(like, axes, corners, values):
    """Zeros, with these corners of the values written in turn."""
    result = torch.zeros_like(like)
    for count, corner in enumerate(corners, 1):
        index = tuple(corner[axes.index(a)] if a in axes else slice(None) for a in range(like.ndim))
        result[index] = values[index] * count
    return result


def gains(x, axes):
    """A filter that varies along these axes."""
    ramps = [torch.arange(x.shape[a]).view(-1, *[1] * (x.ndim - 1 - a)) * (a + 0.7) for a in axes]
    return sum(ramps, torch.tensor(0.3)).to(x.real.dtype)


class Writer:
    def __init__(self, seed):
        self.random = draw = random.Random(seed)
        self.rank = draw.randint(1, 4)
        self.axes = draw.sample(range(self.rank), draw.randint(1, min(self.rank, 3)))
        self.axes = sorted(self.axes) if draw.random() < 0.7 else self.axes
        self.long = draw.choice(self.axes) if draw.random() < 0.5 else None
        self.lines, self.is_complex = [], False

    def shape(self):
        return [self.random.choice(LONG if axis == self.long else SHORT) for axis in range(self.rank)]

    def axis(self):
        return self.random.choice(self.axes if self.random.random() < 0.85 else range(self.rank))

    def bounds(self):
        """Of a slice that is never empty."""
        m = self.random.choice([1, 2, 3, 6, 70, 128])
        return self.random.choice([(None, m), (None, m), (-m, None), (-m - 2, 10**6)])

    def cut(self):
        start, stop = self.bounds()
        step = self.random.choice([None, None, None, 2])
        return "x" + along(self.axis(), f"{start}:{stop}:{step}")

    def around(self):
        draw, a, m = self.random, self.axis(), self.random.randint(1, 4)
        pads = [0, 0] * (self.rank - 1 - a) + [draw.choice([0, 0, 3]), draw.choice([0, 5, 200])]
        axes = draw.sample(self.axes, draw.randint(1, len(self.axes)))
        corners = [[slice(*self.bounds()) for _ in axes] for _ in range(draw.randint(1, 3))]
        ends = ", ".join("x" + along(a, index) for index in (f":{m}", f"-{m}:"))
        middle = "torch.zeros_like(x" + along(a, ":3") + ")"
        half = f"x.shape[{a}] // 2"
        return draw.choice(
            [
                self.cut(),
                self.cut(),
                "x" + along(a, f"{half} - {m} : {half} + {m}"),
                f"torch.cat([{ends}], {a})",
                f"torch.cat([x{along(a, f':{m}')}, {middle}, x{along(a, f'-{m}:')}], {a})",
                f"x.index_select({a}, torch.tensor([0, 0]))",
                f"torch.nn.functional.pad(x, {pads})",
                f"assigned(x, {axes}, {corners}, x)",
                f"assigned(x, {axes}, {corners}, x)",
                f"torch.fft.fftshift(x, {axes})",
                f"torch.fft.ifftshift(x, {axes})",
                f"x.roll({draw.choice([-3, 1, 20])}, {a})",
                f"x.flip({a})",
                f"(lambda z: z + z.roll({m}, {a}))(torch.cat([torch.zeros_like(x), x], {a}))",
                draw.choice(["x * 0.25", "x / 3", "x * -2", "-x", "x.conj()", "x + 1"]),
                f"x * gains(x, {axes}).cos()",
                f"x.transpose(0, {a}).contiguous().transpose(0, {a})",
            ]
        )

    def surround(self, most):
        self.lines += [f"x = {self.around()}" for _ in range(self.random.randint(0, most))]

    def share(self):
        """Slices of `x` and of each other that meet again, and a few of them to return."""
        draw, a, widths = self.random, self.axis(), {"x": 8}  # Each has the first so many, if `x` has.
        for index in range(draw.randint(3, 7)):
            p, q = draw.choice(list(widths)[-2:]), draw.choice(["x", *widths])
            m = draw.randint(-(-min(widths[p], widths[q]) // 2), min(widths[p], widths[q]))
            head, tail = p + along(a, f":{m}"), q + along(a, f"-{m}:")
            forms = [head, tail, f"{head} + {tail}", f"{tail} - {head}", f"{head}.roll(1, {a}) * 0.5"]
            self.lines.append(f"v{index} = {draw.choice(forms)}")
            widths[f"v{index}"] = m
        *earlier, last = list(widths)[1:]
        whole = [f"parts({name}).tanh()" for name in draw.sample(earlier, draw.randint(0, 2))]
        return [last + along(a, ":1"), *whole]

    def transform(self, names, sizes):
        name, norm = self.random.choice(names), self.random.choice([None, "ortho", "forward"])
        self.lines.append(f"x = torch.fft.{name}(x, {sizes}, {self.axes}, {norm!r})")
        self.is_complex = name != "irfftn"
        return name

    def source(self):
        draw = self.random
        if starts_complex := draw.random() < 0.3:
            self.lines.append("x = torch.complex(x, x.cos())")
        self.surround(2)
        factor = draw.choice([1, 1, 2])
        self.lines.append(f"s = [{', '.join(f'{factor} * x.shape[{a}]' for a in self.axes)}]")
        self.transform(["fftn", "ifftn", "irfftn"] if starts_complex else ["rfftn", "rfftn", "fftn"], "s")
        outputs = ["x"]
        if self.is_complex and draw.random() < 0.6:
            if draw.random() < 0.15:  # The spectrum is read twice.
                self.lines.append(f"kept = {self.cut()}")
                outputs.append("kept")
            if draw.random() < 0.4:
                self.lines.append(
                    f"x = x * torch.polar(gains(x, {self.axes[:1]}).sin(), gains(x, {self.axes}))"
                )
            self.surround(draw.choice([0, 2]))
            self.transform(["irfftn", "irfftn", "ifftn"], draw.choice(["s", "s", [5] * len(self.axes)]))
        if self.is_complex and draw.random() < 0.4:
            self.lines.append(f"x = x.{draw.choice(['real', 'real', 'imag', 'abs()'])}")
        ending = draw.random()
        if ending < 0.3:
            outputs[:1] = self.share()
        else:
            self.surround(2)
        if ending > 0.85:
            outputs[:1] = self.cut(), self.cut()
        results = ", ".join(f"parts({output})" for output in outputs)
        return "\n    ".join(["def program(x):", *self.lines, f"return {results},"])


def parts(x):
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x.clone()


def program(seed):
    """Its source, the function, and a function that gives shapes for its input."""
    writer, scope = Writer(seed), dict(globals())
    exec(source := writer.source(), scope)
    return source, scope["program"], writer.shape
