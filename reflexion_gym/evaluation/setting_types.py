"""Checking settings with pydantic, and saying what is wrong in our words."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import operator
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ParamSpec, TypeVar, cast

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from reflexion_gym.core.errors import ConfigError, unknown_name

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

_EXPECTED = {
    "string_type": "text",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "callable_type": "a callable",
    "dict_type": "a table",
    "list_type": "a list",
    "tuple_type": "a list",
    "is_instance_of": "{class}",
    "less_than_equal": "at most {le:g}",
    "greater_than": "above {gt:g}",
    "greater_than_equal": "at least {ge:g}",
}


def _plain_int(value: Any) -> Any:
    return operator.index(value) if hasattr(value, "__index__") and not isinstance(value, bool) else value  # NumPy's


Whole = Annotated[int, Field(strict=True, ge=0), BeforeValidator(_plain_int)]
Count = Annotated[int, Field(strict=True, ge=1), BeforeValidator(_plain_int)]
Number = Annotated[float, Field(strict=True, ge=0)]
Limit = Annotated[float, Field(strict=True, gt=0)]


def validated(kind: type[T], given: Mapping[str, Any], where: str = "") -> T:
    """Returns the dataclass of these settings. `where` is the table that holds them, such as `arms.retry`."""
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    for name in given:
        if name not in names:
            raise unknown_name(f"setting in {where}" if where else "setting", name, names)
    try:
        built: T = _adapter(kind).validate_python(given)  # type: ignore[arg-type]
    except ValidationError as error:
        raise _explained(error.errors(), f"{where}." if where else "") from None
    return built


@functools.cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _explained(errors: list[Any], where: str) -> ConfigError:
    first = errors[0]
    if isinstance(ours := first.get("ctx", {}).get("error"), ConfigError):
        return ours
    name, value = f"{where}{first['loc'][0]}", first["input"]
    if first["type"] == "missing" and len(first["loc"]) == 1:
        return ConfigError(f"{where.rstrip('.') or 'A run'} needs a {first['loc'][0]}.")
    alike = [each for each in errors if each["loc"][0] == first["loc"][0] and each["type"] in _EXPECTED]
    if not alike:
        return ConfigError(f"{name} cannot be used: {first['msg']}.")
    expected = " or ".join(dict.fromkeys(_EXPECTED[each["type"]].format(**each.get("ctx", {})) for each in alike))
    expected = expected.replace("PathLike", "a path").replace("Player", "an object with play(attempt)")
    return ConfigError(f"{name} must be {expected}, not {_described(value)}.")


def _described(value: object) -> str:
    if isinstance(value, str):
        return "text"  # It is not repeated, as it may be a key in the wrong place.
    return repr(value) if isinstance(value, int | float) else type(value).__name__


def taking_fields_of(kind: Callable[P, S]) -> Callable[[Callable[[S], T]], Callable[P, T]]:
    """Returns a decorator. It turns a function of one such dataclass into a function of its fields, `env` first."""

    def decorate(function: Callable[[S], T]) -> Callable[..., T]:
        @functools.wraps(function)
        def with_fields(env: Any, **settings: Any) -> T:
            return function(validated(cast("type[S]", kind), {"env": env, **settings}))

        returned = typing.get_type_hints(function)["return"]
        with_fields.__signature__ = inspect.signature(kind).replace(return_annotation=returned)  # type: ignore[attr-defined]
        return with_fields

    return decorate
