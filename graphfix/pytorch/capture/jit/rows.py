"""Before opset 13 no If or Loop takes a list. One that gains an item at each step can be a Loop's rows."""

from collections.abc import Container, Iterator
from dataclasses import replace
from typing import Any

from ....errors import GraphFixError
from ....frontends.program.ir import Block, Call, Variable

LEAST_OPSET_FOR_LISTS = 13
_APPEND = "graphfix::Append"


def lists_as_rows(block: Block) -> Block:
    made = (call for call in block.all_calls() if call.operator == "prim::ListConstruct" and not call.inputs)
    return _rewritten(block, {call.results[0] for call in made})


def _rewritten(block: Block, empty: Container[object]) -> Block:
    calls: list[Call] = []
    for call in block.calls:
        blocks = {name: _rewritten(x, empty) for name, x in call.arguments.items() if isinstance(x, Block)}
        if call.operator == "prim::If" and any(map(_returns_a_list, blocks.values())):
            raise _needs_newer_opset()
        call = replace(call, arguments={**call.arguments, **blocks})
        calls += _loop(call, empty) if call.operator == "prim::Loop" else [call]
    return replace(block, calls=calls)


def _loop(call: Call, empty: Container[object]) -> Iterator[Call]:
    state: Any = call.arguments["state"]
    (body,) = call.blocks
    fresh = (i for i, x in enumerate(state) if isinstance(x, Variable) and x in empty)
    appends = {i: append for i in fresh if (append := _sole_append(body, i))}
    kept, rows = [i for i in range(len(state)) if i not in appends], [Variable() for _ in appends]
    items = [append.arguments["1"] for append in appends.values()]
    body = Block(
        [body.inputs[0], *(body.inputs[i + 1] for i in kept)],
        [inner for inner in body.calls if inner not in appends.values()],
        [body.outputs[0], *(body.outputs[i + 1] for i in kept), *items],
    )
    if _returns_a_list(body):
        raise _needs_newer_opset()
    arguments = dict(call.arguments, state=[state[i] for i in kept], body=body)
    yield replace(call, arguments=arguments, results=[*(call.results[i] for i in kept), *rows])
    for i, stacked in zip(appends, rows, strict=True):
        yield Call("onnx::SplitToSequence", {"0": stacked}, [call.results[i]], attributes={"keepdims": 0})


def _sole_append(body: Block, index: int) -> Call | None:
    """The call that lengthens this part of the state at its end, if nothing else reads it."""
    before, after = body.inputs[index + 1], body.outputs[index + 1]
    match [call for call in body.all_calls() if before in call.inputs or after in call.inputs]:
        case [call] if call.operator == _APPEND and call in body.calls and len(call.arguments) == 2:
            return call if call.results[0] is after and before not in body.outputs else None
    return None


def _returns_a_list(block: Block) -> bool:
    grown = (call.results[0] for call in block.calls if call.operator == _APPEND)
    return any(isinstance(x, list) for x in block.outputs) or any(x in block.outputs for x in grown)


def _needs_newer_opset() -> GraphFixError:
    return GraphFixError(
        f"a script's branch or loop changes a list, which needs opset {LEAST_OPSET_FOR_LISTS}; nothing was "
        "written\nRaise the opset. Or start the list empty, append once in each step of a loop, and read it "
        "only afterwards."
    )
