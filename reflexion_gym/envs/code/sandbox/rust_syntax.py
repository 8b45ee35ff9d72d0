"""Just enough Rust to split statements and to read literals, in source or as `{:?}` prints them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

_TOKEN = re.compile(
    r"""(?P<skip>\s+|//[^\n]*|/\*.*?(?:\*/|\Z))
    |r(?P<hashes>\#*)".*?(?:"(?P=hashes)|\Z)|"(?:\\.|[^"\\])*(?:"|\\?\Z)|'(?:\\u\{\w+\}|\\x\w\w|\\.|[^'\\])'
    |\d[\d_]*(?:\.(?![.A-Za-z_])[\d_]*)?(?:[eE][+-]?\d+)?\w*|\w+|::|==|!=|<=|.""",
    re.VERBOSE | re.DOTALL,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_ESCAPE = re.compile(r"\\(?:u\{(\w+)\}|x(\w\w)|\n\s*|(.))")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "0": "\0"}
_NUMBER = re.compile(r"([\d.eE+-]+?)(?:[iu](?:size|\d+)|(f32|f64))?")
_CONVERSIONS = ("to_string", "to_owned", "to_vec", "into", "as_str", "clone")
_WORDS = {"true": True, "false": False, "None": ("None",), "inf": float("inf"), "NaN": float("nan")}
_MOST_COPIES = 1 << 20

Tokens = list[str]


def tokens_of(source: str) -> Tokens:
    return [match[0] for match in _TOKEN.finditer(source) if not match["skip"]]


def brace_balance(source: str) -> int:
    tokens = tokens_of(source)
    return tokens.count("{") - tokens.count("}")


def split(source: str, *separators: str) -> list[str]:
    """The parts between the separators that stand outside all brackets."""
    parts, start = [], 0
    for match, depth in _with_depth(source):
        if depth == 0 and match[0] in separators:
            parts.append(source[start : match.start()])
            start = match.end()
    return [part.strip() for part in (*parts, source[start:]) if tokens_of(part)]


def bracketed(source: str, start: int = 0) -> tuple[str, int] | None:
    """The inside of the first bracket from `start` on, and the position behind its end."""
    opened = None
    for match, depth in _with_depth(source, start):
        if opened is None and match[0] in _CLOSERS:
            opened = match.end()
        elif opened is not None and depth == 0:
            return source[opened : match.start()], match.end()
    return None


def definitions(source: str) -> dict[str, str]:
    """Top-level items by the names that they bind. A type comes with its `impl` blocks."""
    found: dict[str, str] = {}
    start = 0
    for match, depth in _with_depth(source):
        if depth or match[0] not in ("}", ";"):
            continue
        item = source[start : match.end()].strip()
        header = without_comments(item).partition("{")[0]
        if header.startswith("use ") and match[0] == ";":
            found.update(dict.fromkeys(re.findall(r"(\w+)\s*[,};]", item), item))
        elif header.startswith("use "):
            continue
        elif header.startswith("impl") and (owner := header.split()[-1].partition("<")[0]) in found:
            found[owner] += f"\n{item}"
        elif named := re.search(r"\b(?:fn|struct|enum|type|const|static) (\w+)", header):
            found[named[1]] = item
        start = match.end()
    return found


def without_comments(source: str) -> str:
    return _TOKEN.sub(lambda match: " " if match["skip"] else match[0], source).strip()


def _with_depth(source: str, start: int = 0) -> Iterator[tuple[re.Match[str], int]]:
    depth = 0
    for match in _TOKEN.finditer(source, start):
        depth -= match[0] in _CLOSERS.values()
        yield match, depth
        depth += match[0] in _CLOSERS


def literal(source: str) -> Any:
    """Returns a literal's value, tagged with its type so that 1, 1.0 and true differ. Raises `ValueError` otherwise."""
    tokens = tokens_of(source)[::-1]
    try:
        value = _value(tokens)
    except (IndexError, TypeError, RecursionError, OverflowError):
        raise ValueError(f"not a literal: {source[:80]}") from None
    if tokens:
        raise ValueError(f"not a literal: {source[:80]}")
    return value


def _value(tokens: Tokens) -> Any:
    """Reads one value, and removes its tokens. The tokens are in reverse order, so the next one is the last."""
    value = _bare_value(tokens)
    while tokens[-1:] == ["."] and tokens[-2] in _CONVERSIONS and tokens[-4:-2] == [")", "("]:
        del tokens[-4:]
    if tokens[-1:] == ["as"] and value[0] == "int":
        value = ("float", float(value[1])) if tokens[-2].startswith("f") else value
        del tokens[-2:]
    return value


def _bare_value(tokens: Tokens) -> Any:
    token = tokens.pop()
    if token == "&":
        return _bare_value(tokens)
    if token == "-":
        kind, number = _bare_value(tokens)
        return kind, -number
    if token == "vec" and tokens.pop() == "!":
        return "list", _items(tokens, _CLOSERS.get(tokens.pop(), ""))
    if token == "[":
        return "list", _items(tokens, "]")
    if token == "(":
        items = _items(tokens, ")")
        return items[0] if len(items) == 1 else ("tuple", items)
    if token == "{":
        return "collection", frozenset(_items(tokens, "}"))
    if token[0] in "\"'" or token.startswith(('r"', "r#")):
        return "char" if token[0] == "'" else "string", _text(token)
    if token[0].isdigit() and (number := _NUMBER.fullmatch(token.replace("_", ""))):
        return ("int", int(number[1])) if number[1].isdigit() and not number[2] else ("float", float(number[1]))
    if token in _WORDS:
        return type(_WORDS[token]).__name__, _WORDS[token]
    return _constructed(token, tokens)


def _constructed(first: str, tokens: Tokens) -> Any:
    """`Some(x)`, `String::from(x)`, `Vec::<T>::new()`, `HashMap::from([...])` and the like."""
    path = [first]
    while tokens[-1] == "::":
        tokens.pop()
        if tokens[-1] != "<":
            path.append(tokens.pop())
            continue
        depth = 0
        while depth := depth + {"<": 1, ">": -1}.get(tokens.pop(), 0):
            pass
    arguments = _items(tokens, ")") if tokens.pop() == "(" else None
    match path[-2:], arguments:
        case ["Some" | "Ok" | "Err" as variant], (inner,):
            return variant, inner
        case ["String" | "Vec" | "VecDeque", "from"], (inner,):
            return inner
        case ["String", "new"], ():
            return "string", ""
        case ["Vec" | "VecDeque", "new"], ():
            return "list", ()
        case ["HashMap" | "BTreeMap" | "HashSet" | "BTreeSet", "new" | "from"], () | (("list", _),):
            return "collection", frozenset(arguments[0][1] if arguments else ())
    raise ValueError(f"not a literal: {'::'.join(path)}")


def _items(tokens: Tokens, closer: str) -> tuple[Any, ...]:
    items = []
    while tokens[-1] != closer:
        item = _value(tokens)
        if tokens[-1] == ":":  # a map's entry, as the pair that HashMap::from takes
            tokens.pop()
            item = ("tuple", (item, _value(tokens)))
        copies = 1
        if tokens[-1] == ";":
            tokens.pop()
            copies = _value(tokens)[1]
        if copies * max(1, len(repr(item)) // 16 if copies > 1 else 1) > _MOST_COPIES or tokens[-1] not in (
            ",",
            closer,
        ):
            raise ValueError("not a literal")
        items += [item] * copies
        if tokens[-1] == ",":
            tokens.pop()
    tokens.pop()
    return tuple(items)


def _text(token: str) -> str:
    if token[0] == "r":
        return token[1:].strip("#")[1:-1]

    def unescape(match: re.Match[str]) -> str:
        code = match[1] or match[2]
        return chr(int(code, 16)) if code else _ESCAPED.get(match[3], match[3] or "")

    return _ESCAPE.sub(unescape, token[1:-1])
