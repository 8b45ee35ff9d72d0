"""OpenAI's Responses API."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from reflexion_gym.core.roles import Message, ToolSchema
from reflexion_gym.core.usage import Completion
from reflexion_gym.models.providers.openai_responses import as_chat_answer
from reflexion_gym.models.proxy.protocol import (
    Body,
    Protocol,
    function_call,
    function_tool,
    new_id,
    plain_content,
    token_counts,
)

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class Responses(Protocol):
    name = "Responses"
    path = "responses"
    chat_fields = ("instructions", "input", "tools")
    limit_fields = ("max_output_tokens",)

    def messages(self, request: Body) -> list[Message]:
        given = request.get("input") or []
        messages = [{"role": "system", "content": request["instructions"]}] if request.get("instructions") else []
        for item in [{"role": "user", "content": given}] if isinstance(given, str) else given:
            _add(messages, item)
        return messages

    def tools(self, request: Body) -> list[ToolSchema]:
        return [
            function_tool(tool["name"], tool.get("description"), tool.get("parameters"))
            if tool.get("type") == "function"
            else tool
            for tool in request.get("tools") or ()
        ]

    def as_chat_answer(self, body: Any) -> Any:
        answer = as_chat_answer(body)
        if answer is not body:
            calls = [_call_in(item) for item in body["output"] if _is_call(item)]
            answer["choices"][0]["message"]["tool_calls"] = calls
        return answer

    def assembled(self, events: Sequence[Body]) -> Body | None:
        done = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
        for event in reversed(events):
            if event.get("type") in _LAST_EVENTS:
                return {**event["response"], "output": event["response"].get("output") or done}
            if event.get("type") == "error":
                return {"error": event.get("error") or event}
        return None

    def is_an_ending(self, event: Body) -> bool:
        return event.get("type") in (*_LAST_EVENTS, "error")

    def answer_of(self, completion: Completion, model: str) -> Body:
        output: list[Body] = []
        if completion.text or not completion.tool_calls:
            part = {"type": "output_text", "text": completion.text, "annotations": []}
            output.append({"type": "message", "id": new_id("msg_"), "role": "assistant", "content": [part]})
        for call in completion.tool_calls:
            named = {"call_id": call.id, "name": call.name, "arguments": call.arguments}
            output.append({"type": "function_call", "id": new_id("fc_"), **named})
        tokens_in, tokens_out = token_counts(completion)
        return {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": "incomplete" if completion.cut_off else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if completion.cut_off else None,
            "output": [item | {"status": "completed"} for item in output],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": tokens_in,
                "input_tokens_details": {"cached_tokens": 0},
                "output_tokens": tokens_out,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": tokens_in + tokens_out,
            },
        }

    def events_of(self, body: Mapping[str, Any]) -> Iterator[Body]:
        begun: Body = {**body, "status": "in_progress", "output": [], "usage": None}
        events: list[Body] = [{"type": "response.created", "response": begun}]
        for index, item in enumerate(body["output"]):
            events += (event | {"output_index": index} for event in _events_of_item(item))
        ending = "incomplete" if body.get("status") == "incomplete" else "completed"
        events.append({"type": f"response.{ending}", "response": body})
        return (event | {"sequence_number": number} for number, event in enumerate(events))


def _add(messages: list[Message], item: Body) -> None:
    kind = item.get("type") or "message"
    if kind == "message":
        role = "system" if item["role"] == "developer" else item["role"]
        messages.append({"role": role, "content": plain_content(item["content"])})
    elif _is_call(item):
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": ""})
        messages[-1].setdefault("tool_calls", []).append(_call_in(item))
    elif kind.endswith("_output"):
        messages.append({"role": "tool", "tool_call_id": item.get("call_id"), "content": plain_content(item["output"])})
    elif kind != "reasoning":
        messages.append({"role": "user", "content": [item]})


def _is_call(item: Body) -> bool:
    return str(item.get("type")).endswith("_call")


def _call_in(item: Body) -> dict[str, Any]:
    """Returns any kind of call as that of a function, such as one of a custom tool or of the built-in shell."""
    rest = {name: value for name, value in item.items() if name not in ("type", "id", "call_id", "name", "status")}
    arguments = item["arguments"] if isinstance(item.get("arguments"), str) else json.dumps(rest, ensure_ascii=False)
    return function_call(item.get("call_id") or item.get("id") or "", item.get("name") or item["type"], arguments)


def _events_of_item(item: Body) -> Iterator[Body]:
    empty: Body = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"], {})  # type: ignore[assignment]
    yield {"type": "response.output_item.added", "item": item | empty}
    place = {"item_id": item.get("id")}
    if item["type"] == "function_call":
        yield {"type": "response.function_call_arguments.delta", **place, "delta": item["arguments"]}
        yield {"type": "response.function_call_arguments.done", **place, "arguments": item["arguments"]}
    for index, part in enumerate(item["content"] if item["type"] == "message" else ()):
        place |= {"content_index": index}
        is_text = part["type"] == "output_text"
        yield {"type": "response.content_part.added", **place, "part": part | {"text": ""} if is_text else part}
        if is_text:
            yield {"type": "response.output_text.delta", **place, "delta": part["text"], "logprobs": []}
            yield {"type": "response.output_text.done", **place, "text": part["text"], "logprobs": []}
        yield {"type": "response.content_part.done", **place, "part": part}
    yield {"type": "response.output_item.done", "item": item}
