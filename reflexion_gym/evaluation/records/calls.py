"""The model calls of a trial. Each is stored as its difference from an earlier one, so a prefix is stored once."""

from __future__ import annotations

import bisect
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from reflexion_gym.core.naming import json_stand_in
from reflexion_gym.core.roles import Message, ToolSchema
from reflexion_gym.core.trial_json import JsonObject, as_object, usage_in
from reflexion_gym.core.usage import Completion, ToolCall, Usage

_CALLS_COMPARED = 4  # An agent may keep several chats going.


class ModelCall(NamedTuple):
    """One call of a `Model`, as a run recorded it. What the run did not record is `None`.

    Args:
        role: Who made it: `agent`, `evaluator`, `reflector` or `env`. It is `discarded` for an agent's answer that
            `no-repeat` did not hand in.
        messages: The messages that were sent.
        reply: The reply, as the model wrote it.
        tool_calls: The tools that the reply calls.
        cut_off: Whether the reply ended at the token limit.
        tools: The tools that the model was offered.
        model: The model's name.
        sampling: The other settings that were asked for, such as the temperature.
        usage: Its tokens and its cost.
        started: When it was sent, in ISO 8601. For a reply from the cache, this is when it was paid for.
        seconds: How long the paid call took.
        reasoning: The reasoning that the provider returned beside the reply.
    """

    role: str
    messages: tuple[Message, ...]
    reply: str
    tool_calls: tuple[ToolCall, ...] = ()
    cut_off: bool = False
    tools: tuple[ToolSchema, ...] = ()
    model: str | None = None
    sampling: Mapping[str, Any] | None = None
    usage: Usage | None = None
    started: str | None = None
    seconds: float | None = None
    reasoning: Mapping[str, Any] | None = None


class _Overlap(NamedTuple):
    """What a call shares with the earlier call `base`: whole `messages`, and `characters` of the next one."""

    messages: int
    characters: int
    base: int


def snapshot(messages: Sequence[Any], earlier: Sequence[Message]) -> tuple[Message, ...]:
    """Returns a copy that the sender cannot change. It shares the messages that `earlier` begins with."""
    kept = _common_length(list(earlier), list(messages))
    return (*earlier[:kept], *json.loads(json.dumps(list(messages[kept:]), default=json_stand_in)))


def pack(calls: Sequence[ModelCall]) -> list[JsonObject]:
    """Returns the calls in their stored form."""
    rows = []
    for position, call in enumerate(calls):
        bases = range(max(0, position - _CALLS_COMPARED), position)
        overlap = max((_overlap(calls, base, call) for base in bases), default=_Overlap(0, 0, 0))
        row: JsonObject = {"role": call.role}
        if overlap.messages or overlap.characters:
            row["extends"] = [overlap.base, overlap.messages, overlap.characters]
        row["messages"] = new = list(call.messages[overlap.messages :])
        if overlap.characters:
            new[0] = {**new[0], "content": new[0]["content"][overlap.characters :]}
        if call.tools != (calls[position - 1].tools if position else ()):
            row["tools"] = list(call.tools)
        row |= {"reply": call.reply, **reply_details(call)}
        row |= {"model": call.model, "sampling": call.sampling, "usage": as_object(call.usage)}
        row |= {"started": call.started, "seconds": call.seconds}
        rows.append(row)
    return rows


def unpack(rows: Sequence[JsonObject]) -> tuple[ModelCall, ...]:
    """Returns the calls that `pack` stored, with their messages whole."""
    calls: list[ModelCall] = []
    for row in rows:
        base, kept, characters = row.get("extends", (None, 0, 0))
        earlier = () if base is None else calls[base].messages
        new = list(row["messages"])
        if characters:
            new[0] = {**new[0], "content": earlier[kept]["content"][:characters] + new[0]["content"]}
        call = ModelCall(
            role=row["role"],
            messages=(*earlier[:kept], *new),
            reply=row["reply"],
            tools=tuple(row.get("tools", calls[-1].tools if calls else ())),
            model=row["model"],
            sampling=row["sampling"],
            usage=usage_in(row),
            started=row["started"],
            seconds=row["seconds"],
            **reply_details_in(row),
        )
        calls.append(call)
    return tuple(calls)


def reply_details(reply: ModelCall | Completion) -> JsonObject:
    """Returns what a reply has beside its text, in its stored form. Most have nothing."""
    details = {
        "tool_calls": [as_object(call) for call in reply.tool_calls],
        "cut_off": reply.cut_off,
        "reasoning": reply.reasoning,
    }
    return {name: value for name, value in details.items() if value}


def reply_details_in(row: JsonObject) -> dict[str, Any]:
    """Returns what `reply_details` stored, as arguments of a `ModelCall` or a `Completion`."""
    return {
        "tool_calls": tuple(ToolCall(**call) for call in row.get("tool_calls", ())),
        "cut_off": row.get("cut_off", False),
        "reasoning": row.get("reasoning"),
    }


def _overlap(calls: Sequence[ModelCall], base: int, call: ModelCall) -> _Overlap:
    earlier, later = calls[base].messages, call.messages
    kept = _common_length(earlier, later)
    match earlier[kept : kept + 1], later[kept : kept + 1]:
        case [{"content": str(old)}], [{"content": str(new)}]:
            return _Overlap(kept, _common_length(old, new), base)
    return _Overlap(kept, 0, base)


def _common_length(a: Sequence[Any], b: Sequence[Any]) -> int:
    """Returns the length of the longest prefix that both have."""
    lengths = range(1, min(len(a), len(b)) + 1)
    return bisect.bisect(lengths, False, key=lambda length: a[:length] != b[:length])
