"""The unpicklers: a fast one, and one that carries on past an object that fails to load."""

from __future__ import annotations

import builtins
import pickle
import sys
from typing import Any, ClassVar

from .problems import describe


def fixtures(shell: Any, memory: Any) -> list[Any]:
    """What every kernel has one of. The first entries of the memo stand for these."""
    history = shell.history_manager
    return [
        *(memory, shell, shell.user_ns, history.input_hist_parsed, history.output_hist),
        *(vars(builtins), sys.modules, sys.path),
    ]


def prelude(count: int) -> bytes:
    """A pickle that puts the fixtures in an unpickler's memo."""
    entries = (pickle.PERSID + b"%d\n" % number + pickle.MEMOIZE + pickle.POP for number in range(count))
    return pickle.PROTO + b"\x05" + b"".join(entries) + pickle.NONE + pickle.STOP


class Fast(pickle.Unpickler):
    fixtures: list[Any]

    def persistent_load(self, number: str) -> Any:
        return self.fixtures[int(number)]


_USUAL: dict[int, Any] = pickle._Unpickler.dispatch
_ATOMS = (type(None), bool, int, float, str, bytes)
_MARK = -1  # as a number of operands: all since the last mark
_BUILDS = {
    **{pickle.TUPLE1: 1, pickle.TUPLE2: 2, pickle.TUPLE3: 3, pickle.TUPLE: _MARK, pickle.FROZENSET: _MARK},
    **{pickle.REDUCE: 2, pickle.NEWOBJ: 2, pickle.NEWOBJ_EX: 3, pickle.STACK_GLOBAL: 2},
}
_FILLS = {
    **{pickle.APPEND: 1, pickle.SETITEM: 2, pickle.BUILD: 1},
    **{pickle.APPENDS: _MARK, pickle.SETITEMS: _MARK, pickle.ADDITEMS: _MARK},
}
_TUPLES = (pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3, pickle.TUPLE)


class Tracing(pickle._Unpickler):
    """Python's own unpickler, noting which object went into which.

    An object that fails leaves a placeholder, and spoils only what holds it. So the rest of that variable's
    pickle still loads, for the other variables that share parts of it.
    """

    dispatch: ClassVar[dict[int, Any]] = dict(_USUAL)
    fixtures: list[Any]
    stack: list[Any]
    metastack: list[list[Any]]

    def __init__(self, file: Any, on_cpu: list[Any]) -> None:
        super().__init__(file)
        self.failed: dict[int, str] = {}  # why, by id
        self.moved: dict[int, str] = {}
        self._on_cpu = on_cpu
        self._holders: dict[int, list[int]] = {}
        self._alive: list[Any] = []  # so that no id is used twice
        self._last_call: Any = None

    def persistent_load(self, number: str) -> Any:
        return self.fixtures[int(number)]

    def _step(self, opcode: bytes, count: int) -> None:
        stack = self.metastack[-1] if count == _MARK else self.stack
        kept = len(stack) if count == _MARK else len(stack) - count
        operands = self.stack[:] if count == _MARK else stack[kept:]
        parts = [operand for operand in operands if type(operand) not in _ATOMS]
        inputs = [stack[kept - 1], *parts] if opcode in _FILLS else parts
        why = next((self.failed[id(one)] for one in inputs if id(one) in self.failed), None)
        done = False
        if why is None or opcode in _TUPLES:
            try:
                _USUAL[opcode[0]](self)
                done = True
            except (Exception, SystemExit) as error:
                why = describe(error)
        if not done:
            if self.stack is not stack:
                self.stack = self.metastack.pop()
                self.append = self.stack.append
            stack[kept:] = [] if opcode in _FILLS else [object()]
        result = stack[-1]
        self._last_call = (operands[1], result, why) if opcode == pickle.REDUCE else None
        self._alive.append(parts)
        self._hold(result, parts, why)
        while self._on_cpu:
            self._alive.append(self._on_cpu.pop())
            self._spread(self.moved, id(self._alive[-1]), "")

    def _pop(self) -> None:
        """A call whose result is dropped sets an object's state: setter(object, state)."""
        if self._last_call and self.stack and self.stack[-1] is self._last_call[1]:
            args, result, why = self._last_call
            if type(args) is tuple and len(args) == 2 and (why or result is None or result is args[0]):
                self._hold(args[0], [args[1]], why)
        self._last_call = None
        _USUAL[pickle.POP[0]](self)

    def _hold(self, holder: Any, parts: list[Any], why: str | None) -> None:
        if type(holder) in _ATOMS:
            return
        self._alive.append(holder)
        for part in parts:
            self._holders.setdefault(id(part), []).append(id(holder))
            if id(part) in self.moved:
                self._spread(self.moved, id(holder), "")
        if why:
            self._spread(self.failed, id(holder), why)

    def _spread(self, marks: dict[int, str], start: int, why: str) -> None:
        waiting = [start]
        while waiting:
            if (one := waiting.pop()) not in marks:
                marks[one] = why
                waiting += self._holders.get(one, ())


Tracing.dispatch[pickle.POP[0]] = Tracing._pop
for _opcode, _count in {**_BUILDS, **_FILLS}.items():
    Tracing.dispatch[_opcode[0]] = lambda self, opcode=_opcode, count=_count: self._step(opcode, count)
