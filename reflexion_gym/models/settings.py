"""A model's settings, checked once and shared by all providers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from reflexion_gym.core.errors import ConfigError, require_count
from reflexion_gym.core.usage import Usage


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """The keyword arguments of a `Model`, which describes each of them."""

    base_url: str | None = field(default=None, repr=False)
    api_key_env: str | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    extra_body: Mapping[str, Any] | None = field(default=None, repr=False)
    price: tuple[float, float] | None = None
    timeout: float = 300
    max_retries: int = 8

    def __post_init__(self) -> None:
        require_count("max_retries", self.max_retries, 0)
        if self.max_tokens is not None:
            require_count("max_tokens", self.max_tokens)
        for name in ("temperature", "timeout"):
            if (value := getattr(self, name)) is not None and not _is_amount(value):
                raise ConfigError(f"{name} must be a number of at least 0, not {value!r}.")
        for name, kind in (("base_url", str), ("api_key_env", str), ("extra_body", Mapping)):
            if not isinstance(getattr(self, name), kind | None):
                raise ConfigError(f"{name} must be {'text' if kind is str else 'a dict'}.")
        price = self.price
        if price is not None and not (
            isinstance(price, tuple | list) and len(price) == 2 and all(map(_is_amount, price))
        ):
            raise ConfigError(f"price must be two numbers, dollars per million input and output tokens, not {price!r}.")

    @property
    def fixed_sampling(self) -> dict[str, Any]:
        """The sampling parameters that the user set, which override a caller's."""
        chosen = {"temperature": self.temperature, "max_tokens": self.max_tokens}
        return {name: value for name, value in chosen.items() if value is not None}

    def priced(self, usage: Usage | None) -> Usage | None:
        """Returns the usage with its cost at the user's own price, or unchanged if there is none.

        Args:
            usage: One call's usage, or `None` if it is unknown.
        """
        if usage is None or self.price is None:
            return usage
        return replace(usage, cost=(usage.input_tokens * self.price[0] + usage.output_tokens * self.price[1]) / 1e6)


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < float("inf")
