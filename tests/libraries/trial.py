"""One case: exported, run in onnxruntime at sizes that the export never saw, and judged against eager."""

import time
import warnings
from copy import deepcopy
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch

import graphfix
from graphfix.frontends.program.naming import default_names
from graphfix.pytorch.arguments import bind
from graphfix.pytorch.arrays import to_array
from graphfix.pytorch.runner import KeepsState
from graphfix.pytorch.trees import leaves, tensors

from .. import support

UNBUILT = "does not build"
KINDS = ["right", "guarded", "fails", "refused", "WRONG", UNBUILT]
"""A model is guarded if it draws a warning or fails a guard, and refused if none is written, for a reason.
One that does not run in eager when built small is not counted."""


class Outcome(NamedTuple):
    kind: str
    detail: str = ""
    seconds: float = 0
    """The processor time of the export."""
    fixed: tuple[str, ...] = ()
    """The sizes of which eager took only the example's."""


class Call(NamedTuple):
    sizes: dict[str, int]
    example: object
    """The bound arguments."""
    result: object
    redrawn: object
    """The result with other random numbers, if the model draws any."""


def _by_graphfix(case, calls):
    fixed = _fixed(calls)
    axes = {name: {i: x for i, x in axes.items() if x not in fixed} for name, axes in case.axes.items()}
    arguments = _arguments(case, case.example)
    return graphfix.export(case.model, kwargs=arguments, dynamic_axes=axes, strict=True, **case.options)


def _by_dynamo(case, calls):
    """It gets tensors in and out, so that no container stands in its way."""
    if case.by_dynamo:
        return case.by_dynamo()
    example = calls[0].example

    def flat(*inputs):
        return tuple(tensors(example.with_inputs(inputs).passed_to(case.model)).values())

    module = support.Wrapper(flat).eval()
    module.model = case.model
    shapes = tuple(
        {i: torch.export.Dim.AUTO for i in range(x.ndim) if any(y.shape[i] != x.shape[i] for y in others)}
        for x, *others in zip(*(call.example.inputs.values() for call in calls), strict=True)
    )
    names = [f"input{index}" for index in range(len(shapes))]
    inputs = tuple(example.inputs.values())
    model = torch.onnx.export(
        module, inputs, input_names=names, dynamic_shapes=[shapes], verbose=False
    ).model_proto
    assert [x.name for x in model.graph.input] == names
    return model


EXPORTERS = {"graphfix": _by_graphfix, "dynamo": _by_dynamo}


def try_case(build, exporter="graphfix", on_built=lambda: None):
    with warnings.catch_warnings(action="ignore"):
        try:
            torch.manual_seed(0)
            case = build()
            calls = _eager_calls(case)
        except Exception as error:
            return Outcome(UNBUILT, _cause(error))
        on_built()
        start = time.process_time()
        try:
            model = EXPORTERS[exporter](case, calls)
        except Exception as error:
            model, verdict = None, (_kind_of_failure(error, exporter), _cause(error))
        seconds = round(time.process_time() - start, 1)
    return Outcome(*(_compare(case, model, calls) if model else verdict), seconds, _fixed(calls))


def _arguments(case, sizes):
    torch.manual_seed(sum(sizes.values()))
    return case.inputs(**sizes)


@torch.no_grad()
def _run(case, example):
    """On a copy of the modules, since a size may change them for good, as it does a Swin's windows."""
    model = deepcopy(case.model, {id(x): x for x in case.model.parameters()})
    return example.with_inputs([x.clone() for x in example.inputs.values()]).passed_to(model)


def _eager(case, sizes):
    example = bind(case.model, (), _arguments(case, sizes))
    state, result = torch.get_rng_state(), _run(case, example)
    return Call(sizes, example, result, result if state.equal(torch.get_rng_state()) else _run(case, example))


def _eager_calls(case):
    calls = [_eager(case, dict(case.example))]
    floats = [x for x in tensors(calls[0].result).values() if x.is_floating_point() and x.numel()]
    if any(x.isnan().any() for x in floats) or (floats and not any(x.any() for x in floats)):
        raise ValueError("its outputs are NaN or all zero, which would test nothing")
    for changes in case.others:
        try:
            calls.append(_eager(case, {**case.example, **changes}))
        except Exception:
            continue
    return calls


def _fixed(calls):
    return tuple(name for name in calls[0].sizes if len({call.sizes[name] for call in calls}) == 1)


def _kind_of_failure(error, exporter):
    if exporter != "graphfix":
        return "refused"
    if isinstance(error, graphfix.GraphFixError) and "strict" in str(error).partition("\n")[0]:
        return "guarded"
    is_explained = type(error) in (graphfix.GraphFixError, graphfix.UnresolvedError, KeepsState)
    return "refused" if is_explained and "bug in graphfix" not in str(error) else "fails"


def _cause(error):
    """Without the headings that every such error has."""
    text = str(error).rpartition("## Exception summary")[2].rpartition("True`; nothing was written")[2]
    return f"{type(error).__name__}: {text.strip()}"


def _compare(case, model, calls):
    """The gravest verdict at any of the sizes."""
    try:
        session = support.session(model)
    except Exception as error:
        return "fails", _cause(error)
    if case.compare:
        return _compare_its_way(case, session)
    verdicts = [_compare_call(case, session, call) for call in calls]
    return max(verdicts, key=lambda verdict: (KINDS.index(verdict[0]), len(verdict[1])))


def _compare_its_way(case, session):
    try:
        case.compare(session)
    except AssertionError as error:
        return "WRONG", str(error)
    except Exception as error:
        return "guarded" if "guard: " in str(error) else "fails", str(error)
    return "right", case.note


def _compare_call(case, session, call):
    where = ", ".join(f"{name}={size}" for name, size in call.sizes.items())
    inputs = zip(session.get_inputs(), call.example.inputs.values(), strict=True)
    try:
        actual = session.run(None, {value.name: to_array(x) for value, x in inputs})
    except Exception as error:
        return "guarded" if "guard: " in str(error) else "fails", f"at {where}: {error}"
    outputs = dict(zip((x.name for x in session.get_outputs()), actual, strict=True))
    try:
        expected, redrawn = _expected(outputs, call.result), _expected(outputs, call.redrawn)
        steady = [np.array_equal(a, b, equal_nan=True) for a, b in zip(expected, redrawn, strict=True)]
        case.judge(list(compress(actual, steady)), list(compress(expected, steady)))
    except AssertionError as error:
        if _hangs_on_rounding(case, call):
            return "right", f"not compared at {where}, where eager's own result hangs on a rounding"
        return "WRONG", f"at {where}: {error}"
    return "right", case.note if all(steady) else "its random outputs are compared by export alone"


def _hangs_on_rounding(case, call):
    """Whether eager fails its own comparison if its floats move by a few units in the last place, as when
    two scores before a `topk` tie."""

    def arrays(result):
        return list(map(to_array, tensors(result).values()))

    def nudged(x):
        return x * (1 + 1e-6 * torch.randn_like(x)) if x.is_floating_point() else x

    try:
        case.judge(arrays(call.redrawn), arrays(call.result))
    except AssertionError:
        return False  # It is random, so any second run differs.
    for _ in range(4):
        other = _run(case, call.example.with_inputs(list(map(nudged, call.example.inputs.values()))))
        try:
            case.judge(arrays(other), arrays(call.result))
        except AssertionError:
            return True
    return False


def _expected(actual, result):
    """A Python number in the result is an output only if it depends on the inputs, which its name shows."""
    names, expected = list(actual), []
    for path, x in leaves(result):
        following = "".join(names[len(expected) :][:1])
        (own,) = default_names([path], "output")
        if isinstance(x, torch.Tensor):
            expected.append(to_array(x))
        elif isinstance(x, int | float) and following.removesuffix("_out").endswith(own):
            expected.append(np.asarray(x, actual[following].dtype))
    assert len(actual) == len(expected), f"{len(actual)} outputs in place of {len(expected)}"
    return expected
