"""The control-flow graph of a Python function: where its branches meet again, and which locals are live."""

import dis
import inspect
import re
import sys
from bisect import bisect_right
from functools import cached_property, lru_cache
from itertools import takewhile
from types import CodeType, FrameType
from typing import NamedTuple

from .syntax import extended_at, joined_at

_RETURNS = ("RETURN_VALUE", "RETURN_CONST")
_NO_FALL_THROUGH = (*_RETURNS, "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")
_PREFIXES = ("EXTENDED_ARG", "PRECALL", "TO_BOOL", "NOP")
"""They are part of the next instruction, which does their work in one run or another."""
_HOPS, _MAX_HOPS = ("EXTENDED_ARG", "NOT_TAKEN", "JUMP_FORWARD", "JUMP_BACKWARD"), 4
_TEST = re.compile(r"POP_JUMP_\w*IF_(TRUE|FALSE)")
_COLLECTING = ("LIST_APPEND", "SET_ADD", "MAP_ADD")
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_INTROSPECTION = {"locals", "vars", "eval", "exec"}


class Point(NamedTuple):
    """An instruction, by its index."""

    routine: "Routine"
    position: int

    @property
    def live(self) -> frozenset[str]:
        """The locals that may yet be read."""
        return self.routine.liveness[self.position]

    @property
    def merges(self) -> list[int]:
        """The offsets of the statements that every run from here comes to, in order, unless it raises.

        None has an iterator or a context manager that is made on the way, as those cannot be seen.
        """
        routine, offsets = self.routine, []
        if routine.code.co_flags & _SUSPENDS:
            return []
        depth = routine.base(self.position)
        for index in routine.postdominators_of(self.position):
            depth = min(depth, routine.base(index))
            if routine.depths.get(index) == depth and routine.starts_line(index):
                offsets += [] if routine.is_in_comprehension(index) else [routine.steps[index].offset]
        return offsets

    @lru_cache(maxsize=1024)  # noqa: B019
    def assigned_before(self, offset: int) -> set[str]:
        """The locals that a run from here may assign before it comes there."""
        routine, reached = self.routine, [self.position]
        for index in reached:
            following = (x for x in routine.successors[index] if routine.offsets[x] != offset)
            reached += set(following).difference(reached)
        return {name for index in reached for access, name in routine.accesses(index) if access == "STORE"}

    @property
    def assigned_in_loop(self) -> set[str]:
        """For the start of a `for`."""
        if not self.starts_statement:
            return set()
        header = self.routine.skipped(self.position + 1)
        return Point(self.routine, header + 1).assigned_before(self.routine.offsets[self.position + 1])

    @property
    def jump(self) -> int | None:
        """The conditional jump that takes the bool which is asked for here."""
        steps, index = self.routine.steps, self.position
        # Since Python 3.13 a comparison asks itself. One of tuples does so for each item.
        if sys.version_info >= (3, 13) and steps[index].argval in ("<", "<=", ">", ">="):
            index = self.routine.skipped(index + 1)
        return index if _TEST.fullmatch(steps[index].opname) else None

    def side(self, outcome: bool) -> int | None:
        """Where a test goes on."""
        if (jump := self.jump) is None:
            return None
        steps, successors = self.routine.steps, self.routine.successors
        index = successors[jump][outcome == steps[jump].opname.endswith("TRUE")]
        for _ in range(_MAX_HOPS):
            index = successors[index][0] if steps[index].opname in _HOPS else index
        return index

    def raises_if(self, outcome: bool) -> bool:
        """Whether this is a test, with nothing but a `raise` on that side."""
        return (side := self.side(outcome)) is not None and not self.routine.may_return(side)

    def is_copy_of(self, other: "Point") -> bool:
        """Whether they are one test. The compiler may write that of a `while` twice."""
        places = [None if x.jump is None else x.routine.steps[x.jump].positions for x in (self, other)]
        return self.routine is other.routine and places[0] is not None and places[0] == places[1]

    @property
    def ends_loop(self) -> bool:
        """Whether this is a test from which a loop may start another step before its sides meet."""
        routine, reached = self.routine, [side for side in map(self.side, (True, False)) if side is not None]
        meeting = routine.postdominators_of(self.jump)[:1] if self.jump is not None else []
        for index in reached:
            reached += () if index in meeting else set(routine.successors[index]).difference(reached)
        inside = [index for index in reached if index not in meeting]
        goes_back = any(other <= index for index in inside for other in routine.successors[index])
        return goes_back and any(copy.position in inside for copy in self._copies)

    @property
    def repeats_if(self) -> bool | None:
        """For the sole test of a `while` that has no `break` or `return`, the outcome that starts a step."""
        if self.jump is None or self.routine.code.co_flags & _SUSPENDS:
            return None
        *entry, last = self._copies
        outcomes = [
            outcome
            for outcome in (True, False)
            if all(
                last.position in self.routine.postdominators_of(x.side(outcome) or 0) for x in (*entry, last)
            )
        ]
        # Python 3.11 gives all tests of one condition the same position.
        is_sole = all(x.side(outcome) == last.side(outcome) for x in entry for outcome in outcomes)
        return outcomes[0] if len(outcomes) == 1 and len(entry) < 2 and is_sole else None

    @property
    def _copies(self) -> list["Point"]:
        jumps = (Point(self.routine, index) for index in self.routine.tests)
        return list(filter(self.is_copy_of, jumps))

    @property
    def unpacks(self) -> bool:
        """Whether it is as in `a, b = items`."""
        return self.routine.steps[self.position].opname == "UNPACK_SEQUENCE"

    @property
    def adds_in_place(self) -> bool:
        return self.routine.steps[self.position].argrepr == "+="

    @property
    def extends(self) -> str | None:
        """The name, if it is the call in `name.extend(items)`."""
        step = self.routine.steps[self.position]
        return extended_at(self.routine.code.co_filename, step.positions) if step.opname == "CALL" else None

    @property
    def starts_loop(self) -> bool:
        return self.starts_statement or self.starts_comprehension

    @property
    def starts_statement(self) -> bool:
        """Whether it takes the iterator of a `for` statement that has no `break` or `return`."""
        routine = self.routine
        if routine.steps[self.position].opname != "GET_ITER" or routine.code.co_flags & _SUSPENDS:
            return False
        header = routine.skipped(self.position + 1)
        is_statement = routine.steps[header].opname == "FOR_ITER" and not routine.is_in_comprehension(header)
        return is_statement and header in routine.postdominators_of(header + 1)

    @property
    def starts_comprehension(self) -> bool:
        """Whether it takes the iterator of a comprehension whose list is only stacked or concatenated."""
        step = self.routine.steps[self.position]
        node = joined_at(self.routine.code.co_filename, step.positions) if step.opname == "GET_ITER" else None
        if not (node and step.positions):
            return False
        start = step.positions.lineno, step.positions.col_offset
        return any(start == (x.lineno, x.col_offset) for x in (node, node.generators[0].iter))

    @property
    def leads_to_loop(self) -> bool:
        """Whether its statement goes on to iterate, in whatever way."""
        routine = self.routine
        rest = takewhile(
            lambda index: routine.depths.get(index, 0) > routine.base(self.position),
            routine.postdominators_of(self.position),
        )
        return any(routine.steps[index].opname == "GET_ITER" for index in (self.position, *rest))

    @property
    def is_in_loop_header(self) -> bool:
        """Whether it is in the expression that a loop runs through."""
        for index in self.routine.postdominators_of(self.position):
            if Point(self.routine, index).starts_loop:
                return True
            if self.routine.depths.get(index, 0) <= self.routine.base(self.position):
                break
        return False


def point_of(frame: FrameType) -> Point:
    routine = _routine(frame.f_code)
    return Point(routine, routine.skipped(max(bisect_right(routine.offsets, frame.f_lasti) - 1, 0)))


class Routine:
    def __init__(self, code: CodeType) -> None:
        self.code, self.steps = code, list(dis.get_instructions(code))
        self.offsets = [step.offset for step in self.steps]

    def skipped(self, index: int) -> int:
        while self.steps[index].opname in _PREFIXES:
            index += 1
        return index

    def accesses(self, index: int) -> list[tuple[str, str]]:
        """Of locals, as `("LOAD", "x")`. One instruction may have two."""
        step = self.steps[index]
        if "_FAST" not in step.opname:
            return []
        names = step.argval if isinstance(step.argval, tuple) else [step.argval]
        return list(zip(re.findall(r"(LOAD|STORE|DELETE)_FAST", step.opname), names, strict=False))

    def may_return(self, index: int) -> bool:
        return self._postdominators[index] != -1

    def postdominators_of(self, index: int) -> list[int]:
        """The nearest first."""
        masks = self._postdominators
        found = (other for other in range(len(masks)) if masks[index] >> other & 1 and other != index)
        return sorted(found, key=lambda other: -masks[other].bit_count()) if self.may_return(index) else []

    def base(self, index: int) -> int:
        """The depth of the stack between the statements there: one for each `for` and `with` around it."""
        loops = (self.depths.get(loop.start, 0) for loop in self._loops if index in loop)
        return max([0, *loops, self._handlers.get(index, (0, 0))[1]])

    def starts_line(self, index: int) -> bool:
        """Whether a trace function is called there, by whichever way it is reached from a statement."""
        lines, is_header = self._lines, any(loop.start == index for loop in self._loops)
        return is_header or all(
            other > index or lines[other] != lines[index] for other in self._predecessors[index]
        )

    def is_in_comprehension(self, index: int) -> bool:
        """Its result grows on the stack."""
        innermost = min((loop for loop in self._loops if index in loop), key=len, default=range(0))
        steps = (i for i in innermost if self.steps[i].opname in _COLLECTING and (self.steps[i].arg or 0) > 1)
        return any(min((x for x in self._loops if i in x), key=len) == innermost for i in steps)

    @cached_property
    def successors(self) -> list[list[int]]:
        """The next instruction first, and then the target of a jump. Exceptions are left out."""
        return [
            ([] if step.opname.startswith(_NO_FALL_THROUGH) else [index + 1])
            + ([self._at(step.argval)] if step.opcode in dis.hasjrel else [])
            for index, step in enumerate(self.steps)
        ]

    @cached_property
    def flags(self) -> set[str]:
        """The locals that are only ever tested for their truth."""
        others = set(self.code.co_cellvars)
        for index in range(len(self.steps)):
            loads = [name for access, name in self.accesses(index) if access == "LOAD"]
            is_test = bool(loads) and _TEST.fullmatch(self.steps[self.skipped(index + 1)].opname)
            others.update(loads[:-1] if is_test else loads)
        return set(self.code.co_varnames) - others

    @cached_property
    def identified(self) -> set[str]:
        """The locals that `is` compares with something other than a constant."""
        tests = (index for index, step in enumerate(self.steps) if step.opname == "IS_OP")
        open_ = (index for index in tests if self.steps[index - 1].opname != "LOAD_CONST")
        return {
            name for index in open_ for other in (index - 2, index - 1) for _, name in self.accesses(other)
        }

    @cached_property
    def tests(self) -> list[int]:
        return [index for index, step in enumerate(self.steps) if step.opname.startswith("POP_JUMP")]

    @cached_property
    def depths(self) -> dict[int, int]:
        """Of the stack, before each instruction."""
        entries = dis.Bytecode(self.code).exception_entries  # type: ignore[attr-defined]
        depths = {0: 0} | {self._at(entry.target): entry.depth + 1 + entry.lasti for entry in entries}
        for index in (pending := list(depths)):
            step = self.steps[index]
            for following in (other for other in self.successors[index] if other not in depths):
                effect = dis.stack_effect(step.opcode, step.arg, jump=following != index + 1)
                depths[following] = depths[index] + effect
                pending.append(following)
        return depths

    @cached_property
    def liveness(self) -> list[frozenset[str]]:
        code = self.code
        cells = frozenset((*code.co_cellvars, *code.co_freevars))
        if not _INTROSPECTION.isdisjoint(code.co_names):
            return [cells.union(code.co_varnames)] * len(self.steps)
        live, before = [cells] * len(self.steps), None
        while live != before:
            before = list(live)
            for index in reversed(range(len(live))):
                handler = self._handlers.get(index, ())[:1]
                names = frozenset().union(*(live[other] for other in (*self.successors[index], *handler)))
                for access, name in reversed(self.accesses(index)):
                    names = names | {name} if access == "LOAD" else names - {name}
                live[index] = names | cells
        return live

    @cached_property
    def _postdominators(self) -> list[int]:
        """As sets of bits. All are set, which is -1, where every way ends in a `raise`."""
        masks, before = [-1] * len(self.steps), None
        while masks != before:
            before = list(masks)
            for index in reversed(range(len(masks))):
                common = 0 if self.steps[index].opname in _RETURNS else -1
                for other in self.successors[index]:
                    common &= masks[other]
                masks[index] = common | 1 << index
        return masks

    @cached_property
    def _predecessors(self) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in self.steps]
        for index, others in enumerate(self.successors):
            for other in others:
                found[other].append(index)
        return found

    @cached_property
    def _lines(self) -> list[int | None]:
        return [step.positions.lineno if step.positions else None for step in self.steps]

    @cached_property
    def _loops(self) -> list[range]:
        """Each `for`, from behind its GET_ITER."""
        starts = (index for index, step in enumerate(self.steps) if step.opname != "EXTENDED_ARG")
        headers = ((index + 1, self.skipped(index + 1)) for index in starts if index + 1 < len(self.steps))
        return [range(a, self.successors[b][1]) for a, b in headers if self.steps[b].opname == "FOR_ITER"]

    @cached_property
    def _handlers(self) -> dict[int, tuple[int, int]]:
        """Where an exception at an instruction goes, and the depth to which that cuts the stack."""
        entries = dis.Bytecode(self.code).exception_entries  # type: ignore[attr-defined]
        return {
            index: (self._at(entry.target), entry.depth)
            for entry in entries
            for index in range(self._at(entry.start), self._at(entry.end - 1) + 1)
        }

    def _at(self, offset: int) -> int:
        return bisect_right(self.offsets, offset) - 1


_routine = lru_cache(maxsize=4096)(Routine)
