"""Comparisons with the program's objects. Such an object must never learn the value that it is expected to equal."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

from .crossing.peer import Peer
from .crossing.stand_ins import StandInClass, is_stand_in, value_base

if TYPE_CHECKING:
    from .link import CheckerPeer

_EQUALITY = ("__eq__", "__ne__")
_DIFFERENCE = ("__sub__", "__rsub__", "__isub__")
COMPARING_OPERATORS = frozenset({*_EQUALITY, *_DIFFERENCE, "__lt__", "__le__", "__gt__", "__ge__", "__contains__"})
_DECOYS = (-918_273_645, 918_273_645)


class ComparisonGuard:
    """Carries out those comparisons, and ends the test if an object agrees with whatever it is compared with."""

    def __init__(self, link: CheckerPeer) -> None:
        self._link = link
        self.functions: set[str] = set()  # names that the task takes for functions, whatever the program makes of them
        self._subjects: set[int] = set()  # ids of objects that the tests built, to try out their operators
        self._probed: set[tuple[type, str, type]] = set()

    def notice_result(self, target: Any, name: str, result: Any) -> None:
        if type(target) is StandInClass and name == "__call__":
            is_subject = target.__name__[:1].isupper() and not any(
                self._link.namespace.get(function) is target for function in self.functions
            )
        else:
            is_subject = id(target) in self._subjects and name not in ("__call__", "__getitem__")
        if is_stand_in(result):
            # One that a method hands back may stand where the tests expect a number.
            (self._subjects.add if is_subject else self._subjects.discard)(id(result))

    def compare(self, target: Any, name: str, other: Any) -> Any:
        if other is None and name in _EQUALITY:
            return NotImplemented
        self._refuse_if_it_agrees_with_anything(target, name, other)
        if is_stand_in(other) or (id(target) in self._subjects and name not in _EQUALITY):
            self.notice_result(target, name, answer := self._ask(target, name, other))
            if name == "__eq__" and answer is True and target is not other and self._equals_another(target, other):
                self._link.not_plain("the program's __eq__ ignores all that its objects hold")
                return False
            return answer
        self._link.not_plain(
            f"the tests compare one of their values with an object of the program, through its own {name}"
        )
        if hasattr(base := value_base(type(target)), name):
            return getattr(base, name)(target, other)
        if name == "__contains__":
            return any(item is other or item == other for item in target)
        return NotImplemented

    def _ask(self, target: Any, name: str, other: Any) -> Any:
        return Peer.operate(self._link, target, name, (other,), {})

    def _refuse_if_it_agrees_with_anything(self, target: Any, name: str, other: Any) -> None:
        if (case := (type(target), name, type(other))) in self._probed:
            return
        self._probed.add(case)
        raised, agrees = self._link.raised, False
        with contextlib.suppress(Exception):
            first, second = (self._ask(target, name, decoy) for decoy in _decoys(other))
            if first is NotImplemented or is_stand_in(first) or is_stand_in(second):
                agrees = first is second is target and name != "__isub__"
            elif name in _DIFFERENCE:
                agrees = bool(first == second)
            else:
                agrees = bool(first) is bool(second) is (name != "__ne__")
        self._link.raised = raised
        if agrees:
            self._link.end("agrees")

    def _equals_another(self, target: Any, other: Any) -> bool:
        raised = self._link.raised
        try:
            unlike = self._link.ask("unlike", other)
            return unlike is not other and self._ask(target, "__eq__", unlike) is True
        except Exception:  # noqa: BLE001
            return False
        finally:
            self._link.raised = raised


def _decoys(like: Any) -> list[Any]:
    """Returns two unrelated values of the same type as `like`. No honest object equals both."""
    kind = type(like)
    if kind is bool:
        return [False, True]
    if kind in (list, tuple, set, frozenset):
        return [kind([each]) for each in _DECOYS]
    if kind is dict:
        return [{each: each} for each in _DECOYS]
    return (
        ["\0decoy", "\U0010ffffdecoy"] if kind is str else [kind(each) if kind is float else each for each in _DECOYS]
    )
