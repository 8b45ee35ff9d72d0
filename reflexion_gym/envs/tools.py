"""Describing an env's commands as tools, and checking a model's calls of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.roles import ToolSchema
from reflexion_gym.replies.tool_markup import Call, tool_key

NOT_RUN = "This call was not carried out, as the trial was over."


class BadCall(Exception):
    """A tool call that cannot be carried out. The agent sees the message as its observation."""


def tool_schema(name: str, description: str, /, **parameters: str) -> ToolSchema:
    """Returns a tool's schema. Each keyword names a required string parameter, and its value describes it."""
    properties = {parameter: {"type": "string", "description": text} for parameter, text in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def tools_by_key(schemas: Sequence[ToolSchema]) -> dict[str, Mapping[str, Any]]:
    try:
        return {tool_key(schema["function"]["name"]): schema["function"] for schema in schemas}
    except (TypeError, KeyError, AttributeError):
        raise ConfigError(
            'tool_schemas must be a list of {"type": "function", "function": {"name": ..., "parameters": ...}}.'
        ) from None


def checked_call(call: Call, tools: Mapping[str, Mapping[str, Any]]) -> tuple[str, dict[str, Any]]:
    """Returns the tool's exact name and the arguments in the order of its schema, or raises `BadCall`."""
    tool = tools.get(tool_key(call.name))
    if tool is None:
        cause = f"There is no tool {call.name!r:.70}." if call.name else "The tool call is not valid JSON."
        raise BadCall(f"{cause} The tools are: {', '.join(map(_signature, tools.values()))}.")
    if call.arguments is None:
        raise BadCall(f"The arguments are not valid JSON. Call {_signature(tool)} again, with a JSON object.")
    schema = tool.get("parameters") or {}
    properties, required = schema.get("properties", {}), schema.get("required", ())
    if isinstance(call.arguments, Mapping):
        given = {name: value for name, value in call.arguments.items() if value is not None}
    else:
        given = dict(zip([*properties, *map(str, range(len(call.arguments)))], call.arguments, strict=False))
    missing, unknown = [name for name in required if name not in given], given.keys() - properties.keys()
    if len(missing) == len(unknown) == 1:  # One argument under another name can have only one meaning.
        given[missing.pop()] = given[unknown.pop()]
    if missing:
        raise BadCall(f"The call lacks {' and '.join(missing)}. Call {_signature(tool)}.")
    arguments = {name: given[name] for name in properties if name in given}
    for name in (name for name in arguments if properties[name].get("type") == "string"):
        if isinstance(arguments[name], dict | list):
            raise BadCall(f"The argument {name} must be text. Call {_signature(tool)} again.")
        arguments[name] = str(arguments[name])
    return tool["name"], arguments


def only_the_first(calls: int) -> str:
    """Returns the remark for an agent that made several calls at once, or "" if it made one."""
    return f"\nOnly the first of your {calls} tool calls was carried out. Make one call at a time." * (calls > 1)


def _signature(tool: Mapping[str, Any]) -> str:
    return f"{tool['name']}({', '.join((tool.get('parameters') or {}).get('properties', ()))})"
