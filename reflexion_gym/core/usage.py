"""What model calls return and what they cost."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens that were spent, and their price. Where usage is unknown you get `None`, and never a usage of 0.

    Args:
        input_tokens: The tokens of the prompt.
        output_tokens: The tokens of the reply, including any thinking.
        cost: The price in US dollars, or `None` if it is unknown.
    """

    input_tokens: int
    output_tokens: int
    cost: float | None = None

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


FREE = Usage(0, 0, 0.0)


def total_usage(parts: Iterable[Usage | None]) -> Usage | None:
    """Returns the sum. One unknown part makes it unknown, since a partial sum would flatter."""
    total = FREE
    for part in parts:
        if part is None:
            return None
        cost = None if total.cost is None or part.cost is None else total.cost + part.cost
        total = Usage(total.input_tokens + part.input_tokens, total.output_tokens + part.output_tokens, cost)
    return total


def usage_beyond(reported: Usage, seen: Sequence[Usage | None]) -> Usage | None:
    """Returns what a caller's own count holds beyond the calls that we saw it make, if anything."""
    if not seen:
        return reported
    counted = total_usage(filter(None, seen)) or FREE
    if reported.total_tokens <= counted.total_tokens:
        return None
    cost = None if reported.cost is None or counted.cost is None else max(0.0, reported.cost - counted.cost)
    return Usage(reported.input_tokens - counted.input_tokens, reported.output_tokens - counted.output_tokens, cost)


def whole_usage(reported: Usage | None, seen: Sequence[Usage | None]) -> Usage | None:
    """Returns a caller's own count, unless the calls that we saw it make come to more."""
    counted = total_usage(seen) if seen else None
    if reported is None or counted is None:
        return reported or counted
    return max(reported, counted, key=lambda usage: (usage.total_tokens, usage.cost is not None))


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's call of a tool.

    Args:
        id: The id by which the tool's result refers to the call.
        name: The tool's name.
        arguments: The JSON text that the model wrote, which may be broken.
    """

    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Completion:
    """A model's answer to one request.

    Args:
        text: The reply, without any thinking.
        usage: What it cost, or `None` if that is unknown.
        tool_calls: The tools that the model called.
        cut_off: Whether the reply hit the token limit.
        thought: Whether the model thought before it replied.
        reasoning: The provider's own fields for that thinking, as it sent them.
    """

    text: str
    usage: Usage | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    cut_off: bool = False
    thought: bool = field(default=False, compare=False)
    reasoning: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)


class Reply(str):
    """An action that also says how the agent came to it and what it cost. To the env it is plain text.

    Args:
        text: The action.
        trace: What the agent did on the way, such as its tool calls. The reflector reads it.
        usage: The tokens that the agent spent, if it does not call a `Model`.
        cut_off: Whether the model hit its token limit. If it had written nothing by then, the trial fails.
    """

    trace: str
    usage: Usage | None
    cut_off = False

    def __new__(
        cls, text: str, *, trace: str | Iterable[Any] = "", usage: Usage | None = None, cut_off: bool = False
    ) -> Reply:
        if usage is not None and not isinstance(usage, Usage):
            raise TypeError(f"usage must be a Usage(input_tokens, output_tokens) or None, not {usage!r}.")
        reply = super().__new__(cls, text)
        reply.trace = trace if isinstance(trace, str) else "\n".join(map(str, trace or ()))
        reply.usage, reply.cut_off = usage, cut_off
        return reply


def marked_if(cut_off: bool, action: str) -> str:
    """Returns the action, marked as such if it came of a reply that was cut off."""
    if not cut_off:
        return action
    return Reply(action, trace=action.trace if isinstance(action, Reply) else "", cut_off=True)
