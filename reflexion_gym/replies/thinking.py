"""Taking a model's thinking, and whatever follows its end token, out of a reply."""

from __future__ import annotations

import itertools
import re

_THINK = re.compile(r"<think>.*?(?:</think>|\Z)", re.DOTALL)
_TAGS = ("thinking", "thought", "thoughts", "reasoning", "scratchpad", "seed:think", "Think", "THINK")
_CLOSER_OF = {
    **{f"<{tag}>": f"</{tag}>" for tag in _TAGS},
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|>",
    "<|channel|>commentary<|message|>": "<|end|>",  # a remark that is addressed to no tool
}
_FENCE = "```"
_MARKS = [*_CLOSER_OF, *(closer for closer in _CLOSER_OF.values() if closer != "<|end|>")]
_MARK = re.compile(rf"""{_FENCE}|(?<!["'`])(?:{"|".join(map(re.escape, _MARKS))})""")
# Harmony's channels, from a server that drops their special tokens.
_BARE_ANALYSIS = re.compile(
    r"\A\s*analysis(?:.*assistant(?:final|(?=commentary|analysis to=))|[A-Z][a-z']*,? \S+ \S.*)", re.DOTALL
)
_FRAMING = re.compile(
    r"<\|start\|>assistant|<\|channel\|>final(?: ?<\|constrain\|>\w{1,20})?<\|message\|>"
    r"|<\|(?:START|END)_RESPONSE\|>|<\|(?:begin|end)_of_solution\|>"
)
_END_TOKEN = re.compile(
    r"<\|(?:im_end|endoftext|end_of_text|eot_id|eom_id|eot|EOT|end|return|call|user|END_OF_TURN_TOKEN)\|>"
    r"|<\uff5cend\u2581of\u2581sentence\uff5c>|<end_of_turn>|<turn\|>|<eos>|</s>"
)
_MOST_END_TOKENS = 50
_BOX_TOKENS = re.compile(r"<\|(?:begin|end)_of_box\|>")  # GLM's
_BOX_IN_PROSE = re.compile(r"^([A-Z][^\n:\[<]{0,500})<\|begin_of_box\|>([^\n{}<]{1,200})<\|end_of_box\|>", re.MULTILINE)


def strip_thinking(text: str, asked: str = "") -> str:
    """Returns the reply without its thinking, even if that was cut off or the chat template opened it.

    Args:
        text: The model's reply.
        asked: The prompt. Tags that it mentions stay, since its author will look for them. `<think>` never stays.
    """
    said = _THINK.sub("", text).rpartition("</think>")[2].strip() if "think>" in text else text
    plain = _without_blocks(_BARE_ANALYSIS.sub("", said), asked)
    return said if plain == said and not _FRAMING.match(said) else _FRAMING.sub("", plain).strip()


def before_end_token(text: str, *, is_code: bool = False) -> str:
    """Returns the reply up to its first end token. A token inside quotes is plain text.

    Args:
        text: The model's reply.
        is_code: Whether the reply is code, where a token in a comment is plain text too.
    """
    for token in itertools.islice(_END_TOKEN.finditer(text), _MOST_END_TOKENS):
        head, tail = text[: token.start()], text[token.end() :]
        before, after = head.rpartition("\n")[2], tail.partition("\n")[0]
        quoted = any(before.count(quote) % 2 and quote in after for quote in "\"'`")
        quoted = quoted or any(head.count(quote) % 2 and quote in tail for quote in ('"""', "'''"))
        commented = is_code and tail.strip() and ("#" in before or before.lstrip().startswith("//"))
        is_a_word = before.endswith(" ") and after.startswith(" ") and after.strip()
        if not (quoted or commented or is_a_word or (token[0] == "</s>" and "<s>" in head)):
            return head
    return text


def without_box_tokens(text: str) -> str:
    """Returns the reply without GLM's tokens around its answer. In prose they become a LaTeX box.

    Args:
        text: The model's reply.
    """
    if "_of_box|>" not in text:
        return text
    return _BOX_TOKENS.sub("", _BOX_IN_PROSE.sub(r"\1\\boxed{\2}", text))


def _without_blocks(text: str, asked: str) -> str:
    kept: list[str] = []
    position, never_closed = 0, set()
    has_marks = any(mark in text for mark in _MARKS)  # Far quicker than the pattern.
    while mark := has_marks and _MARK.search(text, position):
        kept.append(text[position : mark.start()])
        closer = _CLOSER_OF.get(mark[0], mark[0])
        end = -1 if closer in never_closed else text.find(closer, mark.end())
        position = mark.end() if end < 0 else end + len(closer)
        never_closed |= {closer} if end < 0 else set()
        if mark[0] == _FENCE:
            kept.append(text[mark.start() : position])
        elif mark[0].replace("/", "") in asked:
            kept.append(mark[0])
            position = mark.end()
        elif mark[0] not in _CLOSER_OF:  # The chat template opened it.
            kept, position = [], mark.end()
        elif end < 0 and (mark.start() == 0 or text[mark.start() - 1] in "\n>"):
            return "".join(kept)
        elif end < 0:  # Only mentioned.
            kept.append(mark[0])
    return "".join(kept) + text[position:]
