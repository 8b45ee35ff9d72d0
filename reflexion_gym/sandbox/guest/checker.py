"""The checker's process. It holds the tests, and treats all that the candidate sends as hostile data."""

from __future__ import annotations

import builtins
import json
import random
import reprlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .wire import Channel, encode

_RESULTS = 5
_PASSED = ("passed",)
_MODULE = "tests"
_shown = reprlib.Repr()
_shown.maxlist = _shown.maxtuple = _shown.maxset = _shown.maxdict = 30
_shown.maxstring = _shown.maxother = 200


class _Over(BaseException):
    """The candidate exited, ran out of memory or broke the protocol."""


class Link:
    def __init__(self) -> None:
        self._channel = Channel(self._decode)
        self._handles: dict[int, Handle] = {}
        self.over = ""  # Kept apart from the exception, which a test might swallow.
        self.raised: tuple[BaseException, str, str] | None = None
        self.returned: list[Any] = []

    def ask(self, operation: str, *arguments: Any) -> Any:
        request = _encode_request(list(arguments))
        try:
            if not self.over:
                self._channel.send(operation, *request)
                match self._channel.receive():
                    case ["ok", result, changed]:
                        if operation == "call":
                            self.returned = [result]
                            _copy_back(arguments[1:], changed)
                        return result
                    case ["raised", str(name), str(message)]:
                        self.raised = (_stand_in(name, message), name, message)
                        self.over = {"SystemExit": "exit", "MemoryError": "memory"}.get(name, "")
                    case _:
                        self.over = "protocol"
        except (EOFError, BrokenPipeError):
            self.over = "died"
        except MemoryError:
            self.over = "memory"
        except Exception:  # noqa: BLE001
            self.over = "protocol"
        raise _Over if self.over or not self.raised else self.raised[0]

    def close(self) -> None:
        self._channel.close()

    def _decode(self, tag: str, content: Any) -> Handle:
        number, kind = content
        return self._handles.setdefault(int(number), Handle(self, int(number), str(kind)[:40]))


class Handle:
    """An object in the candidate's process. It equals only itself, so the candidate never gets to compare."""

    def __init__(self, link: Link, number: int, kind: str) -> None:
        vars(self).update(_link=link, _number=number, _kind=kind)

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        return self._link.ask("call", self, list(positional), named)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._link.ask("get", self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._link.ask("set", self, name, value)

    def __bool__(self) -> bool:
        return self._link.ask("truth", self) is True

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._link.ask("items", self)))

    def __len__(self) -> int:
        return int(self._link.ask("length", self))

    def __repr__(self) -> str:
        return f"<{self._kind} object>"


def check() -> bool:
    """Reads the job from standard input, and writes one line for loading the program and one for each test.

    Returns whether the job ended in good order.
    """
    with open(0, "rb", closefd=False) as file:
        job = json.loads(file.read())
    link, recursion_limit = Link(), sys.getrecursionlimit()
    random.seed(0)
    with open(_RESULTS, "w", buffering=1) as results:
        for status, *details in _outcomes(job, link):
            print(json.dumps([status, *details, "", ""][:3]), file=results)
    sys.setrecursionlimit(recursion_limit)
    link.close()
    return not link.over


def _outcomes(job: dict[str, Any], link: Link) -> Iterator[tuple[str, ...]]:
    namespace: dict[str, Any] = {"__name__": _MODULE}
    try:
        exec(compile(job["preamble"], "preamble.py", "exec", dont_inherit=True), namespace)
    except Exception as error:  # noqa: BLE001
        yield "broken-task", repr(error)
        return
    yield ("started",)

    def load() -> tuple[str, ...]:
        loaded = link.ask("load", job["preamble"], job["program"], job["names"])
        if missing := [name for name in job["names"] if name not in loaded]:
            return "undefined", missing[0]
        namespace.update({name: loaded[name] for name in job["names"]})
        return _PASSED

    def run(test: str) -> tuple[str, ...]:
        try:
            exec(compile(test, "test.py", "exec", dont_inherit=True), namespace)
        except (SyntaxError, ImportError) as error:
            if job["trusted"] and not link.raised:
                return "broken-task", f"{error!r:.200}"
            raise
        return (
            ("broken-task", "it never calls the solution")
            if job["trusted"] and not (link.returned or link.raised)
            else _PASSED
        )

    yield (loading := _attempt(link, load))
    for test in job["tests"]:
        if link.over or loading != _PASSED:
            return
        yield _attempt(link, run, test)


def _attempt(link: Link, work: Callable[..., tuple[str, ...]], *arguments: str) -> tuple[str, ...]:
    link.returned, link.raised = [], None
    try:
        outcome = work(*arguments)
    except BaseException as error:  # noqa: BLE001
        outcome = _failure(error, link)
    return (link.over,) if link.over else outcome


def _failure(error: BaseException, link: Link) -> tuple[str, ...]:
    if link.raised and link.raised[0] is error:
        return "raised", link.raised[2], link.raised[1]
    returned = "".join(f"returned {_shown.repr(value)}" for value in link.returned)
    if isinstance(error, AssertionError):
        return "failed", returned
    return "failed", f"{returned}{', and ' if returned else ''}the test raised {error!r:.200}"


def _stand_in(name: str, message: str) -> BaseException:
    """The same built-in exception, for tests that expect one. StopIteration could end a test's loop early."""
    kind = getattr(builtins, name, None)
    if isinstance(kind, type) and issubclass(kind, Exception) and not name.startswith(("Stop", "Unicode", "Exception")):
        return kind(message)
    return Exception(message)


def _encode_request(arguments: list[Any]) -> tuple[Any, list[Any]]:
    """Objects of the test's helper classes, such as linked lists, travel as a flat table of their attributes."""
    objects: list[Any] = []
    seen: set[int] = set()

    def other(value: Any) -> Any:
        if isinstance(value, Handle):
            return {"handle": value._number}
        if getattr(builtins, name := getattr(value, "__name__", ""), None) is value:
            return {"builtin": name}
        if type(value).__module__ != _MODULE:
            raise TypeError(f"a {type(value).__name__} cannot be passed to the solution")
        if id(value) not in seen:
            seen.add(id(value))
            objects.append(value)
        return {"object": [id(value), type(value).__name__]}

    encoded = encode(arguments, other)
    return encoded, [[other(thing), encode(vars(thing), other)] for thing in objects]  # The list grows meanwhile.


def _copy_back(arguments: Any, changed: Any) -> None:
    if changed is None:
        return
    (positional, named), (new_positional, new_named) = arguments, changed
    for old, new in zip([*positional, *named.values()], [*new_positional, *new_named.values()], strict=True):
        if type(old) is type(new) is list:
            old[:] = new
        elif type(old) is type(new) and isinstance(old, dict | set):
            old.clear()
            old.update(new)
