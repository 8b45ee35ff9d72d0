"""Another tool's record of an attempt, as an opening and steps: chat messages, ATIF or plain text."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from reflexion_gym.core.errors import DataError
from reflexion_gym.core.trial import Step
from reflexion_gym.plumbing.files.text import read_text
from reflexion_gym.replies.chats import steps_in, text_of

_MAX_BYTES = 1 << 28
_ROLES = {"human": "user", "gpt": "assistant", "ai": "assistant", "agent": "assistant", "model": "assistant"}
_INSTRUCTING = ("system", "developer")


class Transcript(NamedTuple):
    """What the agent was told and did. `tokens` are those that the record itself counts."""

    instructions: str = ""
    opening: str = ""
    steps: tuple[Step, ...] = ()
    tokens: int | None = None


def transcript_in(cell: Any, place: str, folder: Path) -> Transcript:
    """Returns the transcript of a cell that holds messages or ATIF, their JSON, the name of such a file, or text."""
    if isinstance(cell, str):
        text = cell.strip()
        if text.lower().endswith(".json") and "\n" not in text:
            cell = _stored_beside(text, place, folder)
        elif (parsed := _as_json_chat(text)) is not None:
            cell = parsed
    if cell is None or cell != cell or isinstance(cell, str | int | float):
        text = "" if cell is None or cell != cell else str(cell).strip()
        return Transcript(steps=steps_in(text)) if text else Transcript()
    return transcript_of(cell, place)


def transcript_of(record: Any, place: str) -> Transcript:
    """Returns the transcript of a list of messages, of an object with `messages`, or of an ATIF trajectory."""
    try:
        if is_atif(record):
            return _of_chat(list(_atif_messages(record)))._replace(tokens=_atif_tokens(record))
        return _of_chat(list(map(_message, record["messages"] if isinstance(record, Mapping) else record)))
    except (LookupError, TypeError, AttributeError):
        raise DataError(
            f"{place}: the transcript is neither ATIF nor a list of messages, each with a role. Correct it."
        ) from None


def is_atif(record: object) -> bool:
    return isinstance(record, Mapping) and str(record.get("schema_version")).startswith("ATIF")


def _as_json_chat(text: str) -> Any:
    with contextlib.suppress(ValueError, RecursionError, LookupError, TypeError, AttributeError):
        parsed = json.loads(text)
        messages = parsed.get("messages") if isinstance(parsed, dict) else parsed
        if parsed == [] or is_atif(parsed) or _message(messages[0]):  # type: ignore[index]
            return parsed
    return None


def _stored_beside(name: str, place: str, folder: Path) -> Any:
    path = (folder / name.replace("\\", "/")).resolve()
    if not path.is_relative_to(folder.resolve()):  # A table from someone else must not pull in the user's own files.
        raise DataError(f"{place}: the transcript {name!r:.80} is outside the table's folder. Move the table above it.")
    try:
        return json.loads(read_text(path, max_bytes=_MAX_BYTES))
    except (json.JSONDecodeError, RecursionError) as error:
        raise DataError(f"{place}: {path} is not valid JSON ({error}). Check that it is whole.") from None


def _message(given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns it in OpenAI's form. It may be in ShareGPT's, or have tool calls in Inspect's."""
    role = str(given["role"] if "role" in given else given["from"]).lower()
    calls = [
        {"name": call["function"], "arguments": call.get("arguments")}
        if isinstance(call.get("function"), str)
        else call
        for call in given.get("tool_calls") or ()
    ]
    error = given.get("error")
    content = given.get("content", given.get("value")) or (error.get("message") if isinstance(error, Mapping) else "")
    return {"role": _ROLES.get(role, role), "content": content, "tool_calls": calls}


def _of_chat(messages: list[dict[str, Any]]) -> Transcript:
    roles = [message["role"] for message in messages]
    first_reply = roles.index("assistant") if "assistant" in roles else len(roles)
    told = messages[:first_reply]
    instructions = "\n\n".join(text_of(each) for each in told if each["role"] in _INSTRUCTING)
    opening = "\n\n".join(text_of(each) for each in told if each["role"] not in _INSTRUCTING)
    return Transcript(instructions, opening, steps_in(messages) if "assistant" in roles else ())


def _atif_messages(trajectory: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    for step in trajectory["steps"]:
        calls = [
            {"name": each["function_name"], "arguments": each["arguments"]} for each in step.get("tool_calls") or ()
        ]
        yield _message({"role": step["source"], "content": step.get("message"), "tool_calls": calls})
        for result in (step.get("observation") or {}).get("results") or ():
            yield {"role": "tool", "content": result.get("content")}


def _atif_tokens(trajectory: Mapping[str, Any]) -> int | None:
    totals = trajectory.get("final_metrics") or {}
    counts: list[Any] = [totals.get("total_prompt_tokens"), totals.get("total_completion_tokens")]
    if None in counts:
        metrics = [step.get("metrics") or {} for step in trajectory["steps"] if step["source"] == "agent"]
        counts = [each.get(name) for each in metrics for name in ("prompt_tokens", "completion_tokens")]
    return sum(counts) if counts and None not in counts else None
