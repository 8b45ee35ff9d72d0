"""Tool calls written as text: JSON, the markup of open models, or Python."""

from __future__ import annotations

import ast
import itertools
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from reflexion_gym.core.usage import ToolCall
from reflexion_gym.replies.labels import (
    action_label,
    announces_only,
    outside_tags,
    own_turn,
    plain_lines,
    spoken,
    stated_answer,
)
from reflexion_gym.replies.python_syntax import is_literal, parse
from reflexion_gym.replies.statements import CommandSyntax, restated_command
from reflexion_gym.replies.structured import json_objects, json_value, opens_with_json

_NAME = r"([\w.-]{1,64})"
# Each opens a call, and some name its tool.
_OPENER = re.compile(
    rf"<function={_NAME}>|<(?:\uff5cDSML\uff5c)?invoke name=\"{_NAME}\">"
    rf"|(?:commentary to=(?:functions\.)?|\bto=functions\.){_NAME}(?: ?(?:<\|\w+\|>|commentary|json|code)){{0,6}}"
    rf"|\[TOOL_CALLS\](?:{_NAME}(?:(?:\[CALL_ID\]\w{{1,40}})?\[ARGS\]|(?=\{{)))?|<\|tool_call_begin\|>\s*(?:functions\.)?{_NAME}:\d+\s*<\|\w+\|>"
    rf"|<\uff5ctool\u2581call\u2581begin\uff5c>(?:function<[^>]{{1,12}}>)?{_NAME}(?:<[^>]{{1,12}}>|\s*```json)"
    rf"|<tool_call>(?!\s*<function=)(?:{_NAME}\s*(?=<arg_key>))?|<\|python_tag\|>|<\|tool_call(?:_start)?\|>"
    rf"|(?:<\|tool_call>|<start_function_call>)\s*call:{_NAME}|\[TOOL_CALL\]|```tool_(?:code|call)"
)
_CLOSER = re.compile(
    r"</(?:tool_call|function|invoke)>|<\|tool_call_end\|>|<tool_call\|>|<end_function_call>|\[/TOOL_CALL\]"
)
_ANY_MARKUP = re.compile(
    r"<\|[\w\"]{1,30}\|?>|</?(?:tool_call|function|invoke|start_function_call)\b|\[TOOL_CALL|\bto=functions\."
    r"|\n[ *]{0,4}Action Input[*:]"
)
_GEMMA_STRING = re.compile(r'<\|"\|>|<escape>')
_BARE_KEY = re.compile(r"(?<=[{,])\s{0,8}(\w{1,64})\s{0,8}:")
_PRINTED = re.compile(r"print\((.*)\)")
_PARAMETER = re.compile(
    r"(?:<(?:\uff5cDSML\uff5c)?parameter(?:=| name=\")(\w+)[^<>]{0,30}>|<arg_key>(\w+)</arg_key>\s*<arg_value>)"
    r"((?:(?!</?(?:\uff5cDSML\uff5c)?parameter|</?arg_).)*)",
    re.DOTALL,
)
_ACTION_INPUT = re.compile(rf"{_NAME}[ *\r]{{0,4}}\n[\s*]{{0,8}}Action Input[*:]{{1,4}}\s*")  # LangChain's form
_PYTHON = re.compile(r"\[?[\w.]+\(.*\)\]?")
_BROKEN_NAME = re.compile(rf"""["']name["']\s*:\s*["']{_NAME}""")
_NAME_KEYS = ("name", "tool", "tool_name", "function")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "tool_input", "action_input", "params")
_REASONING_KEYS = ("thought", "thoughts", "reason", "reasoning", "rationale", "id", "type")
_MOST_CALLS = 50
_LONGEST_PYTHON = 20_000


class Call(NamedTuple):
    """A tool call that was found in a reply.

    Args:
        name: The tool's name, as the model wrote it.
        arguments: The arguments by name or by position, or `None` if they cannot be read.
    """

    name: str
    arguments: Mapping[str, Any] | Sequence[Any] | None


def tool_key(name: str) -> str:
    """Returns the form in which tool names are compared: without case, spacing or a namespace.

    Args:
        name: A tool's name.
    """
    return re.sub(r"[\W_]", "", name.rpartition(".")[2].lower())


def has_call_markup(text: str) -> bool:
    """Returns whether the text has a model's special tokens or tags for calls, which are never part of an answer.

    Args:
        text: A reply or a part of one.
    """
    return _ANY_MARKUP.search(text) is not None


def as_action(calls: Sequence[ToolCall]) -> str:
    """Returns native tool calls as the JSON text that `calls_in` reads.

    Args:
        calls: The calls of one reply.
    """
    written = []
    for call in calls:
        try:
            written.append({"name": call.name, "arguments": json.loads(call.arguments or "{}")})
        except (ValueError, RecursionError):
            written.append({"name": call.name, "arguments": call.arguments})
    return json.dumps(written[0] if len(written) == 1 else written, ensure_ascii=False)


def calls_in(action: str, tools: Collection[str]) -> list[Call]:
    """Returns the tool calls that a reply makes.

    Args:
        action: The model's whole reply.
        tools: The `tool_key` of each known tool.
    """
    said = spoken(action)
    reply = own_turn(said)
    if opens_with_json(reply) and (calls := _in_json(reply, tools)):
        return calls
    if label := outside_tags(action_label(reply)):
        value = reply[label.end() :].lstrip()
        if (named := _ACTION_INPUT.match(value)) and tool_key(named[1]) in tools:
            given = value[named.end() :]
            given = stated_answer(given) if given.startswith("```") else given
            return [Call(named[1], _arguments(given if given[:1] == "{" else given.partition("\n")[0].strip(' "\r')))]
        may_be_markup = _OPENER.match(value) or announces_only(value)
        if calls := _marked_up(value, tools) if may_be_markup else _written(value, tools):
            return calls
    elif calls := _marked_up(reply, tools):
        return calls
    stated = restated_command(said, CommandSyntax())
    if stated is not None or label:
        return _written(stated or "", tools)
    lines = plain_lines(reply) or [""]
    is_bare = any(re.match(r"\w+\[", line) for line in lines)
    return [] if is_bare else _written(lines[0], tools) or _in_json(reply, tools) or _written(lines[-1], tools)


def _written(text: str, tools: Collection[str]) -> list[Call]:
    if opens_with_json(text):
        return _in_json(text, tools)
    return _in_python(next(iter(plain_lines(text[:_LONGEST_PYTHON])), ""), tools)


def _marked_up(reply: str, tools: Collection[str]) -> list[Call]:
    openers = [
        opener
        for opener in itertools.islice(_OPENER.finditer(reply), _MOST_CALLS)
        if reply[opener.start() - 1 : opener.start()] != "`"
    ]
    calls: list[Call] = []
    for opener, following in zip(openers, [*openers[1:], None], strict=False):
        body = _CLOSER.split(reply[opener.end() : following and following.start()], maxsplit=1)[0].strip()
        if name := next(filter(None, opener.groups()), None):
            listed = {(first or second): value.strip() for first, second, value in _PARAMETER.findall(body)}
            calls.append(Call(name, listed or _arguments(_gemma_as_json(body) if "call:" in opener[0] else body)))
        elif re.fullmatch(_NAME, body) and tool_key(body) in tools:
            calls.append(Call(body, {}))
        elif body.startswith(("{", "[")) or _PYTHON.match(body[:_LONGEST_PYTHON]):
            printed = _PRINTED.match(body[:_LONGEST_PYTHON])
            calls += _written(printed[1] if printed else body, tools) or [Call("", None)]
    return calls


def _gemma_as_json(body: str) -> str:
    """Returns Gemma's arguments as JSON. Its keys have no quotes, and its strings stand between tokens."""
    pieces = _GEMMA_STRING.split(body)
    return "".join(
        json.dumps(piece) if place % 2 else _BARE_KEY.sub(r'"\1":', piece) for place, piece in enumerate(pieces)
    )


def _in_json(text: str, tools: Collection[str]) -> list[Call]:
    objects = json_objects(text)
    if not objects and opens_with_json(text) and (name := _BROKEN_NAME.search(text)):
        return [Call(name[1], None)]
    return list(itertools.islice((call for each in objects for call in _in_object(each, tools)), _MOST_CALLS))


def _in_object(given: Mapping[str, Any], tools: Collection[str], depth: int = 3) -> Iterator[Call]:
    for key in ("tool_calls", "tool_call", "function", "function_call", "action") if depth else ():
        inner = given.get(key)
        if nested := [each for each in (inner if isinstance(inner, list) else [inner]) if isinstance(each, dict)]:
            yield from (call for each in nested for call in _in_object(each, tools, depth - 1))
            return
    arguments = next((given[key] for key in _ARGUMENT_KEYS if key in given), None)
    for key in (*_NAME_KEYS, "action", "type"):
        if isinstance(name := given.get(key), str):
            rest = {field: value for field, value in given.items() if field not in (key, *_REASONING_KEYS)}
            if tool_key(name) in tools or (key in _NAME_KEYS and arguments is not None):
                yield Call(name, rest if arguments is None else _arguments(arguments))
                return


def _arguments(given: Any) -> Mapping[str, Any] | Sequence[Any] | None:
    if isinstance(given, str) and given.lstrip()[:1] in ("{", ""):
        given = json_value(given or "{}")
        return given if isinstance(given, dict) else None
    return given if isinstance(given, dict | list) else [given]


def _in_python(line: str, tools: Collection[str]) -> list[Call]:
    """Returns the calls in a line of Python. Their arguments must be literals, so `Search(Oss (river))` is none."""
    tree = parse(line.removesuffix(".")) if _PYTHON.fullmatch(line.removesuffix(".")) else None
    match tree and tree.body:
        case [ast.Expr(value=ast.List(elts=nodes) | ast.Tuple(elts=nodes))]:
            pass
        case [ast.Expr(value=node)]:
            nodes = [node]
        case _:
            return []
    calls = []
    for node in nodes:
        if not isinstance(node, ast.Call) or not all(map(is_literal, [*node.args, *(k.value for k in node.keywords)])):
            return []
        name, listed = ast.unparse(node.func), list(map(ast.literal_eval, node.args))
        named = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in node.keywords}
        if not named and not (tool_key(name) in tools and all(isinstance(value, str) for value in listed)):
            return []
        calls.append(Call(name, [*listed, *named.values()] if listed else named))
    return calls
