"""The candidate's process. It runs the program and answers calls; it never sees an assertion or an expected value."""

from __future__ import annotations

import ast
import builtins
import sys
import types
from typing import Any

from .wire import Channel, encode

_FILE = "solution.py"


class Candidate:
    def __init__(self) -> None:
        module = sys.modules["solution"] = types.ModuleType("solution")
        self._namespace = vars(module)
        self._handles: dict[int, Any] = {}
        self._objects: dict[int, Any] = {}  # those of the test's helper classes, in the message at hand
        self._channel = Channel(self._decode)

    def serve(self) -> None:
        operations: dict[str, Any] = {"load": self._load, "call": self._call}
        operations |= {"get": getattr, "set": setattr, "truth": bool, "items": list, "length": len}
        while True:
            self._objects = {}
            try:
                operation, arguments, states = self._channel.receive()
            except EOFError:
                return
            try:
                for thing, state in states:
                    vars(thing).update(state)
                result = operations[operation](*arguments)
                # A function that returns nothing may have worked in place.
                changed = arguments[1:] if operation == "call" and result is None else None
                self._channel.send("ok", encode(result, self._handle), encode(changed, self._handle))
            except BaseException as error:  # noqa: BLE001
                self._channel.send("raised", type(error).__name__, _describe(error))

    def _load(self, preamble: str, program: str, names: list[str]) -> dict[str, Any]:
        if not program.startswith(preamble):
            exec(compile(preamble, "preamble.py", "exec", dont_inherit=True), self._namespace)
        for name in names:
            self._namespace.pop(name, None)  # The preamble's stub is no solution.
        source: Any = program
        if "\nassert" in program:  # The model's own examples are not what is graded.
            source = ast.parse(program, _FILE)
            source.body = [node for node in source.body if not isinstance(node, ast.Assert)]
        exec(compile(source, _FILE, "exec", dont_inherit=True), self._namespace)
        return {name: self._namespace[name] for name in names if name in self._namespace}

    def _call(self, function: Any, positional: list[Any], named: dict[str, Any]) -> Any:
        return function(*positional, **named)

    def _handle(self, value: Any) -> Any:
        self._handles[id(value)] = value
        return {"handle": [id(value), type(value).__name__]}

    def _decode(self, tag: str, content: Any) -> Any:
        if tag == "handle":
            return self._handles[content]
        if tag == "builtin":
            return getattr(builtins, content)
        number, class_name = content
        if number not in self._objects:
            self._objects[number] = object.__new__(self._namespace.get(class_name) or type(class_name, (), {}))
        return self._objects[number]


def _describe(error: BaseException) -> str:
    line, entry = None, error.__traceback__
    while entry:
        line, entry = entry.tb_lineno if entry.tb_frame.f_code.co_filename == _FILE else line, entry.tb_next
    return str(error)[:300] + (f" (line {line})" if line else "")
