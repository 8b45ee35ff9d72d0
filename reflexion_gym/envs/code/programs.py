"""Finding the program in an agent's reply, and completing it."""

from __future__ import annotations

import ast
import re
import sys
import textwrap
from collections.abc import Callable, Sequence

from reflexion_gym.envs.code.sandbox import rust_syntax
from reflexion_gym.envs.code.sandbox.rust_syntax import brace_balance
from reflexion_gym.envs.code.task import SCRIPT, PublicTask
from reflexion_gym.replies import python_syntax
from reflexion_gym.replies.python_syntax import parse
from reflexion_gym.replies.structured import json_objects, opens_with_json
from reflexion_gym.replies.thinking import before_end_token, strip_thinking

MAX_ACTION_CHARACTERS = 200_000
_FENCE = re.compile(r"```+|~~~+|\[/?(?:PYTHON|RUST)\]")
_LANGUAGE = re.compile(
    r"[ \t]*(?:[\w+#-]*[ \t]*$|\{?\.?(?:python3?|py|rust|rs)(?:[:,{}].*| +(?:\w+=|[{\[]|[\w/-]+\.(?:py|rs)$).*| )"
    r"|[\w/-]+\.(?:py|rs)$)",
    re.IGNORECASE,
)
_TAG = re.compile(r"(?:^|(?<=[>:.] ))[ \t]{0,8}<(answer|solution|code|program|python|rust|action)>", re.MULTILINE)
_JSON_KEYS = ("code", "program", "solution", "completion", "answer", "final_answer", "action")
_STAR_IMPORT = re.compile(r"^(?:from (\w+)[\w.]* import \*|use (std)::[\w:]+::\*;)$", re.MULTILINE)
_RUST_PLACEHOLDER = r"[^{]*\{\s*(?://.*\s*|/\*.*\*/\s*)?(?:(?:todo|unimplemented)!\(\);?|\.\.\.)?\s*\}"
_DEFINITION = re.compile(
    r"import \w|from [\w.]+ import |(?:def|class|use|pub|fn|struct|enum|const|impl) \w|@\w|#!?\[|//"
)
_PROSE = re.compile(r"(?:[*#-]+ ?|\d\. )?[A-Z][a-z']*(?:,? [A-Za-z`][^=]*|[:!.*]+)")
_LIKE_PYTHON = re.compile(r"^[ \t]{0,40}(?:return\b|yield |raise |pass$|def |class |\w{1,80} = )", re.MULTILINE)
_READS_OR_PRINTS = re.compile(r"\b(?:print|input)\(|\bstd(?:in|out)\b")
_MOST_BLOCKS = 20
_MOST_CUTS = 30


def program_in(action: str, brief: PublicTask) -> str:
    reply = action.replace("\r\n", "\n")
    if brief.entry_point == SCRIPT:
        return _script_in(reply)
    python, defines = brief.language == "python", _definition(brief)
    if python and defines.search(reply) and not opens_with_json(reply) and parse(reply):
        return _as_method(reply, brief)  # A whole program, whatever its strings hold.
    reply = _unwrapped(before_end_token(strip_thinking(reply), is_code=True), defines)
    blocks, unfenced = code_blocks(reply)[-_MOST_BLOCKS:], _FENCE.split(reply)[0]
    is_whole = _parses if python else _is_balanced
    defining = [block for block in blocks if defines.search(block)] or [unfenced] * bool(defines.search(unfenced))
    if python and not defining:
        defining = [block for block in blocks or [_without_prose(unfenced)] if _assigns(block, brief.function_name)]
    if not defining:
        body = blocks[0] if blocks else _without_prose(unfenced)
        return _python_from_body(body, brief) if python else _rust_from_body(body, brief)
    versions = [
        block if is_whole(block) and blocks else _salvaged(block, is_whole) for block in map(textwrap.dedent, defining)
    ]
    versions = [version for version in versions if not _is_placeholder(version, brief)] or versions
    code = next(filter(is_whole, reversed(versions)), versions[-1])
    helpers = [*blocks, *([] if python else [brief.stub])]
    code = _with_helpers(code, helpers, python_syntax.definitions if python else rust_syntax.definitions)
    code = _with_star_imports(code, [block for block in blocks if block not in defining])
    return _as_method(code, brief) if python else code


def _script_in(reply: str) -> str:
    """Returns the last block that reads or prints anything, as the others show examples."""
    if not opens_with_json(reply) and parse(reply):
        return reply
    reply = _unwrapped(before_end_token(strip_thinking(reply), is_code=True), _READS_OR_PRINTS)
    blocks = [textwrap.dedent(block) for block in code_blocks(reply)[-_MOST_BLOCKS:]] or [_without_prose(reply)]
    scripts = [block for block in blocks if _READS_OR_PRINTS.search(block)] or blocks
    return next(filter(_parses, reversed(scripts)), scripts[-1])


def holds_program(action: str, program: str, brief: PublicTask) -> bool:
    """Returns whether the reply had any code, right or wrong, and not only prose or thinking."""
    reply = strip_thinking(action)
    if brief.entry_point == SCRIPT:
        return bool(program.strip()) and bool(code_blocks(reply) or parse(program))
    if _definition(brief).search(reply) or code_blocks(reply):
        return bool(program.strip())
    if brief.language == "python":
        return bool(reply.strip() and program.strip()) and bool(_LIKE_PYTHON.search(reply))
    return bool(reply.strip() and program.strip()) and not _PROSE.fullmatch(reply.strip().split("\n")[0][:300])


def code_blocks(reply: str) -> list[str]:
    """Returns the contents of the fenced blocks. The last one may lack its closing fence."""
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


def _definition(brief: PublicTask) -> re.Pattern[str]:
    keyword = "(?:def|class)" if brief.language == "python" else "fn"
    return re.compile(rf"\b{keyword} +{re.escape(brief.function_name)}\s*[(<:]")


def _unwrapped(reply: str, defines: re.Pattern[str]) -> str:
    """Returns the program that the reply holds in JSON, in a tool call or in tags, or else the reply itself."""
    bare = reply.lstrip().removeprefix("<tool_call>").lstrip()
    for given in json_objects(bare)[:1] if opens_with_json(bare) else ():
        fields = arguments if isinstance(arguments := given.get("arguments"), dict) else given
        if isinstance(program := next((fields[key] for key in _JSON_KEYS if key in fields), None), str):
            return program
    tags = [tag for tag in [*_TAG.finditer(reply)][-_MOST_BLOCKS:] if not reply.count("```", 0, tag.start()) % 2]
    for tag in reversed(tags):
        inside = reply[tag.end() :].partition(f"</{tag[1]}>")[0]
        if defines.search(inside) or not (defines.search(reply) or ("```" in reply and "```" not in inside)):
            # Helpers may stand in blocks before the tags.
            return reply[: tag.start()] * ("```" in inside) + "\n" + inside
    return reply


def _assigns(code: str, name: str) -> bool:
    """Returns whether the code defines the function by assignment, as in `f = lambda x: x`.

    Code with a `return` does not count: it is a function's body that has a variable of that name.
    """
    tree = parse(code) if re.search(rf"^{re.escape(name)}\s*[=:]", code, re.MULTILINE) else None
    return tree is not None and not python_syntax.returns(tree)


def _is_placeholder(code: str, brief: PublicTask) -> bool:
    """Whether the function has only its signature here."""
    if brief.language != "python":
        found = _definition(brief).search(code)
        return bool(found and re.match(_RUST_PLACEHOLDER, code[found.end() : found.end() + 500]))
    functions = [node for node in ast.walk(parse(code) or ast.Module([], [])) if isinstance(node, ast.FunctionDef)]
    bodies = [function.body for function in functions if function.name == brief.function_name]
    if not bodies:  # A signature without any body does not parse.
        return code.rstrip().endswith(":")
    return all(python_syntax.does_nothing(statement) for body in bodies for statement in body)


def _with_star_imports(code: str, blocks: Sequence[str]) -> str:
    """Adds the star imports of the standard library from the other blocks. Any other may name a missing file."""
    found = (line for block in blocks for line in _STAR_IMPORT.finditer(block))
    lines = dict.fromkeys(line[0] for line in found if line[2] or line[1] in sys.stdlib_module_names)
    return "".join(f"{line}\n" for line in lines if line not in code and "__future__" not in code) + code


def _parses(code: str) -> bool:
    return parse(code) is not None


def _is_balanced(code: str) -> bool:
    return brace_balance(code) == 0 and "{" in code


def _without_prose(text: str) -> str:
    """Returns the first run of lines that do not look like sentences."""
    lines = text.split("\n")
    prose = [line[:1] != "#" and _PROSE.fullmatch(line.rstrip()[:300]) is not None for line in lines]
    start = next((index for index, line in enumerate(lines) if line.strip() and not prose[index]), 0)
    end = next((index for index in range(start + 1, len(lines)) if prose[index]), len(lines))
    return "\n".join(lines[start:end]).rstrip()


def _salvaged(text: str, is_whole: Callable[[str], bool]) -> str:
    """Returns the code within other text. It cuts only between top-level statements, so broken code stays broken."""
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


def _as_method(code: str, brief: PublicTask) -> str:
    """Adds a class around a plain function `f`, if the tests call it as `Solution().f`."""
    owner, name = brief.names[0], brief.function_name
    if "." not in brief.entry_point or re.search(rf"^class {owner}\b", code, re.MULTILINE):
        return code
    if re.search(rf"^def {name}\s*\(\s*self\b", code, re.MULTILINE):
        functions = re.findall(r"^def (\w+)\s*\(\s*self\b", code, re.MULTILINE)
        return f"{code}\n\nclass {owner}:\n" + "".join(f"    {each} = {each}\n" for each in functions)
    return f"{code}\n\nclass {owner}:\n    {name} = staticmethod({name})\n"


def _python_from_body(body: str, brief: PublicTask) -> str:
    tree = parse(body)
    if not brief.stub or not body or (tree and python_syntax.only_defines(tree)):
        return body  # It is a whole program that lacks the function. The verdict will say so.
    indent = " " * (8 if "." in brief.entry_point else 4)
    # As it is; indented anew; or with only its first line stripped, as `str.strip` leaves a body.
    shapes = [body] * body[0].isspace() + [textwrap.indent(textwrap.dedent(body), indent), indent + body]
    programs = [f"{brief.stub.rstrip()}\n{shape}\n" for shape in shapes]
    return next(filter(_parses, programs), programs[0])


def _rust_from_body(body: str, brief: PublicTask) -> str:
    return f"{brief.stub.rstrip()}\n{body}\n" + "}\n" * (brace_balance(body) >= 0)
