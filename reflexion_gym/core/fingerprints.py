"""Digests of a user's code and settings, which tell whether a role or a model is still the same."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import hashlib
import numbers
import os
import re
import sys
import sysconfig
import threading
import types
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

_OUR_PACKAGE = __name__.partition(".")[0]
_CREDENTIAL = re.compile(r"api_?key|password|secret|authorization|(?:^_?|access_|auth_|api_|hf_)token$", re.IGNORECASE)
_PLAIN = (str, bytes, numbers.Number, range, type(None))
_LIBRARY_DEPTH = 3
_DEEPEST = 60
_LARGEST_FILE_READ = 16 << 20


class _Change(NamedTuple):
    """The digests of something before and after a run that used it."""

    before: str
    after: str


# A run changes what it uses, such as a model that counts its calls, and that is no change of the user's. What it did
# holds only for that very object, or for that very run folder.
_changed_objects: dict[int, _Change] = {}  # by id, for as long as the object lives
_changed_in_folder: dict[tuple[Path, str], str] = {}  # the digest before, by the folder and the digest after


class Fingerprints:
    """The digests of one run's objects, each as it was when the run first met it."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder and folder.resolve()
        self._parts: dict[int, tuple[object, str]] = {}
        self._models: dict[int, tuple[object, str]] = {}
        self._lock = threading.Lock()

    def of(self, part: object) -> str:
        """Returns the digest of a role, a strategy or an env, by which a resume of this folder notices an edit."""
        digest = _digest(part)
        if self._folder is not None:
            digest = _changed_in_folder.get((self._folder, digest), digest)
        return self._parts.setdefault(id(part), (part, digest))[1]

    def of_model(self, function: object) -> str:
        """Returns the digest of a user's own model, under which its replies are cached for any run."""
        with self._lock:
            if id(function) not in self._models:
                digest = _digest(function)
                change = _changed_objects.get(id(_owner_of(function)))
                self._models[id(function)] = function, change.before if change and change.after == digest else digest
            return self._models[id(function)][1]

    def close(self) -> None:
        """Remembers what the run has changed. A new `fingerprint` is always the user's own word."""
        for part, before in self._parts.values():
            if self._folder is not None:
                _changed_in_folder[self._folder, _digest(part)] = before
        for function, before in list(self._models.values()):
            owner = _owner_of(function)
            if isinstance(_attribute(owner, "fingerprint"), str):
                continue
            with contextlib.suppress(TypeError):  # Without a weak reference, its id could pass to another object.
                weakref.finalize(owner, _changed_objects.pop, id(owner), None)
                _changed_objects[id(owner)] = _Change(before, _digest(function))

    def __reduce__(self) -> tuple[Any, ...]:
        return Fingerprints, ()  # Another process has objects of its own.


def _owner_of(function: object) -> object:
    """Returns the object behind a bound method, which is made anew on each use, or else the function itself."""
    return function.__self__ if isinstance(function, types.MethodType) else function


def _digest(thing: object) -> str:
    digest = hashlib.sha256()
    for piece in _Walk(thing).pieces(thing, 0, 0):
        digest.update(piece.encode(errors="backslashreplace") + b"\0")
    return digest.hexdigest()[:16]


class _Walk:
    """Follows the user's code and all that it holds or names, and of a library's objects only the public settings."""

    def __init__(self, root: object) -> None:
        # A role from an installed package is its user's code too.
        roots = root if isinstance(root, tuple) else (root,)
        self._packages = {_package_of(each) for each in roots} - {_OUR_PACKAGE, *sys.stdlib_module_names}
        self._seen: dict[int, object] = {}

    def pieces(self, value: Any, depth: int, library_depth: int) -> Iterator[str]:
        if isinstance(value, (*_PLAIN, enum.Enum)):
            yield repr(value)
            return
        yield getattr(type(value), "__qualname__", "")
        if id(value) in self._seen or depth > _DEEPEST:
            return
        if not isinstance(value, tuple | frozenset):  # Whether two equal constants are one object is chance.
            self._seen[id(value)] = value
        is_users = self._is_users(value)
        if not is_users and _package_of(value) != "builtins":
            library_depth += 1
        for part in self._parts(value, library_depth):
            yield from self.pieces(part, depth + 1, 0 if is_users else library_depth)
        yield ")"

    def _parts(self, value: Any, library_depth: int) -> list[Any]:
        declared = _attribute(value, "fingerprint")
        if isinstance(declared, str):
            return [getattr(value, "__qualname__", ""), declared]
        if isinstance(value, Mapping):
            return [] if value is os.environ else _settings(value)
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, set | frozenset):
            return sorted(map(_digest, value))
        if isinstance(value, os.PathLike):
            return [_file_digest(Path(value))]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, types.CodeType):
            return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, types.FunctionType):
            return self._function_parts(value)
        if isinstance(value, type):
            members = {name: each for name, each in vars(value).items() if name in _CALLED or name[:2] != "__"}
            return [value.__qualname__, *([members, value.__bases__] if self._is_users(value) else [])]
        if isinstance(value, staticmethod | classmethod | property | re.Pattern):
            return [getattr(value, name, None) for name in ("__func__", "fget", "pattern")]
        return self._object_parts(value, library_depth)

    def _function_parts(self, function: types.FunctionType) -> list[Any]:
        cells = {}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not assigned yet
                cells[name] = cell.cell_contents
        if _is_installed(function.__globals__.get("__file__")) and not self._is_users(function):
            return [function.__qualname__, cells]  # It may be a decorator around the user's function.
        names = list(_names_in(function.__code__))
        named = {name: function.__globals__[name] for name in names if name in function.__globals__}
        for module in [each for each in named.values() if isinstance(each, types.ModuleType) and self._is_users(each)]:
            named |= {f"{module.__name__}.{name}": vars(module)[name] for name in names if name in vars(module)}
        return [function.__code__, function.__defaults__, function.__kwdefaults__, vars(function), cells, named]

    def _object_parts(self, value: Any, library_depth: int) -> list[Any]:
        if isinstance(value, types.ModuleType) or library_depth > _LIBRARY_DEPTH:
            return []
        package, state = _package_of(value), dict(_attribute(value, "__dict__") or {})
        if package == "numpy" and hasattr(value, "tolist"):
            return [value.tolist()]
        if package in sys.stdlib_module_names and not type(value).__name__.endswith("Namespace"):
            return [state.get("__wrapped__")]  # Locks, threads and loggers are no settings.
        slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
        state |= {name: _attribute(value, name) for name in slots if name[:2] != "__"}
        if not self._is_users(value) and not dataclasses.is_dataclass(value):
            state = {name: each for name, each in state.items() if name[:1] != "_"}
        return [type(value), state]

    def _is_users(self, value: Any) -> bool:
        package = _package_of(value)
        if package == _OUR_PACKAGE or package in sys.stdlib_module_names:
            return False
        return package in self._packages or not _is_installed(getattr(sys.modules.get(package), "__file__", None))


_CALLED = ("__init__", "__post_init__", "__call__")


def _package_of(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__.partition(".")[0]
    named = value if isinstance(value, type | types.FunctionType | types.MethodType) else type(value)
    return str(named.__module__).partition(".")[0]


@functools.cache
def _is_installed(file: str | None) -> bool:
    """Returns whether the file belongs to Python, to a library or to us."""
    folders = (sysconfig.get_path("stdlib"), str(Path(__file__).parent.parent))
    return file is not None and (bool(re.search(r"(?:site|dist)-packages", file)) or file.startswith(folders))


def _attribute(value: Any, name: str) -> Any:
    """Returns an attribute or `None`. It avoids `__getattr__`, which may make one up or connect a lazy client."""
    try:
        return (type if isinstance(value, type) else object).__getattribute__(value, name)
    except Exception:  # noqa: BLE001
        return None


def _settings(table: Mapping[Any, Any]) -> list[Any]:
    """Returns the names and values in a fixed order, and without credentials, so that a new key is no new version."""
    items = sorted(table.items(), key=lambda item: repr(item[0]) if isinstance(item[0], _PLAIN) else "")
    return [part for name, value in items if not _is_credential(name, value) for part in (name, value)]


def _is_credential(name: Any, value: Any) -> bool:
    return isinstance(name, str) and isinstance(value, str) and _CREDENTIAL.search(name) is not None


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _file_digest(path: Path) -> str:
    """Returns a digest of a file's content, so that it may move."""
    with contextlib.suppress(OSError):
        if path.is_file():
            size = path.stat().st_size
            return hashlib.sha256(path.read_bytes()).hexdigest() if size <= _LARGEST_FILE_READ else str(size)
    return path.name
