"""From an agent's reply to a whole program."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Sequence

from reflexion_gym.envs.code import python_syntax
from reflexion_gym.envs.code.python_syntax import parse
from reflexion_gym.envs.code.task import Brief
from reflexion_gym.sandbox import rust_syntax
from reflexion_gym.sandbox.rust_syntax import brace_balance
from reflexion_gym.text.replies import strip_thinking

MAX_ACTION_CHARACTERS = 200_000
_FENCE = re.compile(r"```+|~~~+|\[/?(?:PYTHON|RUST)\]")
_LANGUAGE = re.compile(r"[ \t]*(?:[\w+#-]*[ \t]*$|(?:python3?|py|rust|rs) )")
_DEFINITION = re.compile(
    r"import \w|from [\w.]+ import |(?:def|class|use|pub|fn|struct|enum|const|impl) \w|@\w|#!?\[|//"
)
_PROSE = re.compile(r"(?:[*#-]+ ?|\d\. )?[A-Z][a-z']*(?:,? [A-Za-z`][^=]*|[:!.*]+)")
_MOST_BLOCKS = 20
_MOST_CUTS = 30


def program_in(action: str, brief: Brief) -> str:
    reply = action.replace("\r\n", "\n")
    python = brief.language == "python"
    defines = re.compile(rf"\b{'def' if python else 'fn'} +{re.escape(brief.function_name)}\s*[(<]")
    if python and defines.search(reply) and parse(reply):
        return _as_method(reply, brief)  # A whole program, whatever its strings hold.
    reply = strip_thinking(reply)
    blocks, unfenced = code_blocks(reply)[-_MOST_BLOCKS:], _FENCE.split(reply)[0]
    is_whole = _parses if python else _is_balanced
    defining = [block for block in blocks if defines.search(block)] or [unfenced] * bool(defines.search(unfenced))
    if not defining:
        body = blocks[0] if blocks else _without_prose(unfenced)
        return _python_from_body(body, brief) if python else _rust_from_body(body, brief)
    versions = [
        block if is_whole(block) and blocks else _salvaged(block, is_whole) for block in map(textwrap.dedent, defining)
    ]
    code = next(filter(is_whole, reversed(versions)), versions[-1])
    if not python:
        return _with_helpers(code, [*blocks, brief.stub], rust_syntax.definitions)
    return _as_method(_with_helpers(code, blocks, python_syntax.definitions), brief)


def code_blocks(reply: str) -> list[str]:
    """The fenced blocks. The last may lack its closing fence."""
    blocks: list[list[str]] = []
    indent: str | None = None  # of the open fence
    for line in reply.split("\n"):
        own_indent, parts = line[: len(line) - len(line.lstrip())], _FENCE.split(line)
        if indent is None and len(parts) > 1:
            label = _LANGUAGE.match(parts[1][:80])
            blocks.append([parts[1][label.end() if label else 0 :]])
            indent = own_indent if len(parts) == 2 else None
        elif indent is not None:
            # A deeper fence, or one with more behind it, belongs to a docstring or a comment.
            inner = len(parts) == 1 or "".join(parts[1:]).strip() or line.lstrip().startswith("//")
            closes = not inner and (parts[0].strip() or len(own_indent) <= len(indent))
            blocks[-1].append((parts[0] if closes else line).removeprefix(indent))
            indent = None if closes else indent
    return [text for block in blocks if (text := "\n".join(block).strip("\n").rstrip())]


def _parses(code: str) -> bool:
    return parse(code) is not None


def _is_balanced(code: str) -> bool:
    return brace_balance(code) == 0 and "{" in code


def _without_prose(text: str) -> str:
    """The first stretch of lines that are no sentences."""
    lines = text.split("\n")
    prose = [line[:1] != "#" and _PROSE.fullmatch(line.rstrip()[:300]) is not None for line in lines]
    start = next((index for index, line in enumerate(lines) if line.strip() and not prose[index]), 0)
    end = next((index for index in range(start + 1, len(lines)) if prose[index]), len(lines))
    return "\n".join(lines[start:end]).rstrip()


def _salvaged(text: str, is_whole: Callable[[str], bool]) -> str:
    """Code amid other text. It is cut only between top-level statements, so a broken function stays broken."""
    lines = text.split("\n")
    first = next((index for index, line in enumerate(lines) if _DEFINITION.match(line)), 0)
    cuts = [index for index in range(first + 1, len(lines)) if lines[index][:1].strip()][-_MOST_CUTS:]
    tries = [_without_prose(text), *("\n".join(lines[first:cut]) for cut in (len(lines), *reversed(cuts)))]
    wanted = len(re.findall(r"(?m)^(?:def|fn) ", text))
    return next(
        (code for code in tries if len(re.findall(r"(?m)^(?:def|fn) ", code)) == wanted and is_whole(code)), text
    )


def _with_helpers(code: str, blocks: Sequence[str], definitions: Callable[[str], dict[str, str]]) -> str:
    """Adds what the code uses and lacks, from the reply's other blocks."""
    offered = {name: source for block in blocks for name, source in definitions(block).items()}
    taken = set(definitions(code)) | {"main"} if offered else set()
    while needed := [name for name in offered if name not in taken and re.search(rf"(?<![.\w]){name}\b", code)]:
        taken.update(needed)
        code = "\n\n".join([*dict.fromkeys(offered[name] for name in needed), code])
    return code


def _as_method(code: str, brief: Brief) -> str:
    """Where the tests call `Solution().f`, a lone `f` serves too."""
    owner, name = brief.names[0], brief.function_name
    if "." not in brief.entry_point or re.search(rf"^class {owner}\b", code, re.MULTILINE):
        return code
    if re.search(rf"^def {name}\s*\(\s*self\b", code, re.MULTILINE):
        functions = re.findall(r"^def (\w+)\s*\(\s*self\b", code, re.MULTILINE)
        return f"{code}\n\nclass {owner}:\n" + "".join(f"    {each} = {each}\n" for each in functions)
    return f"{code}\n\nclass {owner}:\n    {name} = staticmethod({name})\n"


def _python_from_body(body: str, brief: Brief) -> str:
    tree = parse(body)
    if not brief.stub or not body or (tree and python_syntax.only_defines(tree)):
        return body  # A program that lacks the function, which the verdict will say.
    indent = " " * (8 if "." in brief.entry_point else 4)
    # As it is; indented anew; or with only its first line stripped, as `str.strip` leaves a body.
    shapes = [body] * body[0].isspace() + [textwrap.indent(textwrap.dedent(body), indent), indent + body]
    programs = [f"{brief.stub.rstrip()}\n{shape}\n" for shape in shapes]
    return next(filter(_parses, programs), programs[0])


def _rust_from_body(body: str, brief: Brief) -> str:
    return f"{brief.stub.rstrip()}\n{body}\n" + "}\n" * (brace_balance(body) >= 0)
