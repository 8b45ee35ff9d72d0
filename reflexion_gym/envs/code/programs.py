"""From an agent's reply to a whole program."""

from __future__ import annotations

import re
import textwrap

from reflexion_gym.core.replies import strip_thinking
from reflexion_gym.envs.code.python_syntax import parse
from reflexion_gym.envs.code.task import Brief
from reflexion_gym.sandbox.rust_syntax import brace_balance

MAX_ACTION_CHARACTERS = 200_000
_OPENING_FENCE = re.compile(r"```+[ \t]*[\w+#-]*[ \t]*$")
_DEFINITION = {
    "python": re.compile(r"^(?:import \w|from [\w.]+ import |def \w+\s*\(|class \w|@\w)", re.MULTILINE),
    "rust": re.compile(r"^(?:use \w|(?:pub )?(?:fn|struct|enum|const|static|type) \w|impl\b|#!?\[|//)", re.MULTILINE),
}
_PROSE = re.compile(r"(?:[*#-]+ ?)?[A-Z][a-z']*,?(?: [A-Za-z`][\w'`,-]*)+[^=\n]*|[A-Z][a-z]+[:!.]")


def code_blocks(reply: str) -> list[str]:
    """The fenced blocks. The last may lack its closing fence."""
    blocks: list[list[str]] = []
    indent: str | None = None  # of the open fence
    for line in reply.split("\n"):
        if indent is None:
            if "```" in line and line.count("```") == 1 and _OPENING_FENCE.search(line[line.index("```") :][:80]):
                indent = line[: len(line) - len(line.lstrip())]
                blocks.append([])
        elif line.strip().startswith("```") or line.rstrip().endswith("```"):
            blocks[-1].append(line.partition("```")[0].removeprefix(indent))
            indent = None
        else:
            blocks[-1].append(line.removeprefix(indent))
    return [text for block in blocks if (text := "\n".join(block).strip("\n").rstrip())]


def program_in(action: str, brief: Brief) -> str:
    reply = action.replace("\r\n", "\n")
    python = brief.language == "python"
    defines = re.compile(rf"\b{'def' if python else 'fn'} +{re.escape(brief.function_name)}\s*[(<]")
    if python and defines.search(reply) and parse(reply):
        return _as_method(reply, brief)  # A whole program, whatever its strings hold.
    reply = strip_thinking(reply)
    blocks = code_blocks(reply)
    defining = [index for index, block in enumerate(blocks) if defines.search(block)]
    if defining:
        # Earlier blocks may hold helpers or an older version; later ones mostly show usage.
        helpers = [block for block in blocks[: defining[-1]] if _is_helper(block, brief) and not defines.search(block)]
        code = "\n\n".join([*helpers, textwrap.dedent(blocks[defining[-1]]) if python else blocks[defining[-1]]])
    elif defines.search(reply):
        code = _without_prose(reply.partition("```")[0] if defines.search(reply.partition("```")[0]) else reply, brief)
    else:
        body = blocks[0] if blocks else reply.strip("\n").rstrip()
        return _python_from_body(body, brief) if python else _rust_from_body(body, brief)
    return _as_method(code, brief) if python else code


def _is_helper(block: str, brief: Brief) -> bool:
    whole = parse(block) is not None if brief.language == "python" else brace_balance(block) == 0
    return whole and _DEFINITION[brief.language].match(block) is not None and "fn main" not in block


def _without_prose(reply: str, brief: Brief) -> str:
    """Code between sentences, without a fence."""
    lines = reply.split("\n")
    prose = [len(line) < 2000 and _PROSE.fullmatch(line.rstrip()) is not None and line[0] != "#" for line in lines]
    first = next((index for index, line in enumerate(lines) if _DEFINITION[brief.language].match(line)), 0)
    start = first if any(prose[:first]) else 0
    end = next((index for index in range(first, len(lines)) if prose[index]), len(lines))
    return textwrap.dedent("\n".join(lines[start:end])) if brief.language == "python" else "\n".join(lines[start:end])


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
    if (
        not brief.stub
        or not body
        or (_DEFINITION["python"].match(body) and not re.search(r"^return\b", body, re.MULTILINE))
    ):
        return body  # A program that lacks the function, which the verdict will say.
    indent = " " * (8 if "." in brief.entry_point else 4)
    # As it is; indented anew; or with only its first line stripped, as `str.strip` leaves a body.
    shapes = [body] * body[0].isspace() + [textwrap.indent(textwrap.dedent(body), indent), indent + body]
    programs = [f"{brief.stub.rstrip()}\n{shape}\n" for shape in shapes]
    return next((program for program in programs if parse(program)), programs[0])


def _rust_from_body(body: str, brief: Brief) -> str:
    return f"{brief.stub.rstrip()}\n{body}\n" + "}\n" * (brace_balance(body) >= 0)
