"""The model calls of a trial. Each is stored as its difference from an earlier one, so a prefix is stored once."""

from __future__ import annotations

import bisect
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from reflexion_gym.core.naming import json_stand_in
from reflexion_gym.core.roles import Message, ToolSchema
from reflexion_gym.core.usage import Completion, ToolCall
from reflexion_gym.store.journal import JsonObject

_CALLS_COMPARED = 4  # An agent may keep several chats going.


class ModelCall(NamedTuple):
    """The messages that were sent, the tools that were offered, and the reply as the model wrote it."""

    role: str
    messages: tuple[Message, ...]
    reply: str
    tool_calls: tuple[ToolCall, ...] = ()
    cut_off: bool = False
    tools: tuple[ToolSchema, ...] = ()


def snapshot(messages: Sequence[Any], earlier: Sequence[Message]) -> tuple[Message, ...]:
    """A copy that the sender cannot change. It shares the messages that `earlier` begins with."""
    kept = _common_length(list(earlier), list(messages))
    return (*earlier[:kept], *json.loads(json.dumps(list(messages[kept:]), default=json_stand_in)))


def pack(calls: Sequence[ModelCall]) -> list[JsonObject]:
    rows = []
    for position, call in enumerate(calls):
        bases = range(max(0, position - _CALLS_COMPARED), position)
        kept, characters, base = max(
            ((*_overlap(calls[n].messages, call.messages), n) for n in bases), default=(0, 0, 0)
        )
        new = list(call.messages[kept:])
        if characters:
            new[0] = {**new[0], "content": new[0]["content"][characters:]}
        extends = {"extends": [base, kept, characters]} if kept or characters else {}
        tools = {} if call.tools == (calls[position - 1].tools if position else ()) else {"tools": list(call.tools)}
        rows.append({"role": call.role, **extends, "messages": new, **tools, "reply": call.reply, **extras_of(call)})
    return rows


def unpack(rows: Sequence[JsonObject]) -> tuple[ModelCall, ...]:
    calls: list[ModelCall] = []
    for row in rows:
        base, kept, characters = row.get("extends", (None, 0, 0))
        earlier, new = () if base is None else calls[base].messages, list(row["messages"])
        if characters:
            new[0] = {**new[0], "content": earlier[kept]["content"][:characters] + new[0]["content"]}
        tools = tuple(row.get("tools", calls[-1].tools if calls else ()))
        calls.append(ModelCall(row["role"], (*earlier[:kept], *new), row["reply"], *extras_in(row), tools))
    return tuple(calls)


def extras_of(reply: ModelCall | Completion) -> JsonObject:
    """What a reply has beside its text. Most have nothing."""
    calls = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in reply.tool_calls]
    return {name: value for name, value in (("tool_calls", calls), ("cut_off", reply.cut_off)) if value}


def extras_in(row: JsonObject) -> tuple[tuple[ToolCall, ...], bool]:
    return tuple(ToolCall(**call) for call in row.get("tool_calls", ())), row.get("cut_off", False)


def _overlap(earlier: Sequence[Message], later: Sequence[Message]) -> tuple[int, int]:
    """The whole messages that both begin with, and the characters that the next ones do."""
    kept = _common_length(earlier, later)
    match earlier[kept : kept + 1], later[kept : kept + 1]:
        case [{"content": str(old)}], [{"content": str(new)}]:
            return kept, _common_length(old, new)
    return kept, 0


def _common_length(a: Sequence[Any], b: Sequence[Any]) -> int:
    return bisect.bisect(range(1, min(len(a), len(b)) + 1), False, key=lambda length: a[:length] != b[:length])
