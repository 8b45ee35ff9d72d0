"""What tests change around the program, such as its streams, patched functions and seeds, is changed there too."""

from __future__ import annotations

import contextlib
import re
import sys
import warnings
from collections.abc import Callable, Collection, Iterator
from importlib import import_module
from typing import Any

from .crossing.kinds import Parts

_PATCHING = {"patch", "monkeypatch", "builtins", "capsys", "redirect_stdout", "redirect_stderr"}
_STREAMS = ("stdin", "stdout", "stderr")
_WARNINGS = {"assertWarns", "assertWarnsRegex", "warns", "recwarn", "catch_warnings"}
_STATES = {"random": ("getstate", "setstate"), "numpy.random": ("get_state", "set_state")}
_MISSING = object()


class Surroundings:
    """The tests' side. `identifiers` are those in their code, and tell which changes to look for."""

    def __init__(self, text: str, identifiers: Collection[str], undoing: contextlib.ExitStack) -> None:
        self._streams = {name: getattr(sys, name) for name in _STREAMS}
        self._dotted: list[list[str]] = []
        if not {*_PATCHING, *_STREAMS}.isdisjoint(identifiers):
            self._dotted = [path.split(".") for path in {*re.findall(r"[A-Za-z_][\w.]*", text), "builtins"}]
        self._words = {word for path in self._dotted for word in path}
        self._on_warning = None if _WARNINGS.isdisjoint(identifiers) else _warn
        self._seeded: set[str] = set()
        if "seed" in identifiers:
            for name in ["random", *["numpy.random"] * (not {"np", "numpy"}.isdisjoint(identifiers))]:
                self._notice_seeding(name, undoing)
        self._is_watching = bool(self._dotted or self._on_warning or "seed" in identifiers)

    def news(self, replaced_in_program: Parts) -> Parts | None:
        if not self._is_watching:
            return None
        states = tuple((name, getattr(sys.modules[name], _STATES[name][0])()) for name in self._seeded)
        self._seeded.clear()
        return (*self._patches(), *replaced_in_program) if self._dotted else (), states, self._on_warning

    def _patches(self) -> Iterator[tuple[str, str, Any]]:
        for name, stream in self._streams.items():
            if getattr(sys, name) is not stream:
                yield "sys", name, getattr(sys, name)
        named = {".".join(path[:end]) for path in self._dotted for end in range(1, len(path) + 1)}
        for module in named.intersection(sys.modules) - {"__main__", "solution", "tests"}:
            for name in self._words.intersection(held := vars(sys.modules[module])):
                if _is_fake(held[name]) and not (module == "sys" and name in _STREAMS):
                    yield module, name, held[name]

    def _notice_seeding(self, name: str, undoing: contextlib.ExitStack) -> None:
        module = import_module(name)
        original = module.seed

        def seed(*positional: Any, **named: Any) -> None:
            self._seeded.add(name)
            original(*positional, **named)

        vars(module)["seed"] = seed
        undoing.callback(setattr, module, "seed", original)


def _is_fake(value: Any) -> bool:
    if any(base.__name__ == "NonCallableMock" for base in type(value).__mro__):
        return True
    return callable(value) and getattr(value, "__module__", None) == "__main__"


def _warn(warning: Warning) -> None:
    warnings.warn(warning, stacklevel=1)


class Imitation:
    """The program's side."""

    def __init__(self) -> None:
        self._originals: dict[tuple[str, str], Any] = {}

    def adopt(self, patches: Parts, states: Parts, on_warning: Callable[[Any], None] | None) -> None:
        wanted = {(module, name): value for module, name, value in patches}
        for module, name in self._originals.keys() - wanted.keys():
            if (original := self._originals.pop((module, name))) is not _MISSING:
                setattr(import_module(module), name, original)
        for (module, name), value in wanted.items():
            self._originals.setdefault((module, name), getattr(import_module(module), name, _MISSING))
            setattr(import_module(module), name, value)
        for module, state in states:
            getattr(import_module(module), _STATES[module][1])(state)
        if on_warning:
            warnings.simplefilter("always")
            vars(warnings)["showwarning"] = lambda message, *place: on_warning(message)
