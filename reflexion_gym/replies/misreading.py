"""Warnings for a user whose agent's replies were not understood, or were cut off."""

from __future__ import annotations

from reflexion_gym.core.secrets import redact

_WORRYING_SHARE = 0.1
_LONGEST_EXAMPLE = 160


def is_worrying(count: int, actions: int) -> bool:
    """Returns whether so many replies failed that the user should be told.

    Args:
        count: How many were not understood, or were cut off.
        actions: How many actions there were in all.
    """
    return count > 0 and count >= _WORRYING_SHARE * actions


def not_understood(whose: str, count: int, actions: int, example: str) -> str:
    """Returns the warning about actions in which the env found no command.

    Args:
        whose: The owner of the replies, in the possessive.
        count: How many were not understood.
        actions: How many actions there were in all.
        example: One such reply.
    """
    return (
        f"{count} of {whose} {actions} actions were not understood, such as {_shortened(example)}. So it may "
        'fail over its format alone. Give the agent info["instructions"], and have it end each reply with '
        "`Action:` and one command, or with a call of one of the env's tool_schemas."
    )


def cut_off(whose: str, count: int, replies: int, example: str) -> str:
    """Returns the warning about replies that hit the token limit.

    Args:
        whose: The owner of the replies, in the possessive.
        count: How many were cut off.
        replies: How many replies there were in all.
        example: One such reply.
    """
    shown = f"such as {_shortened(example)}" if example.strip() else "some before they gave any action"
    return (
        f"{count} of {whose} {replies} replies were cut off at the token limit, {shown}. A trial whose reply is all "
        "thinking counts as a failure. Raise max_tokens (--max-tokens) in a new run, or have the model think less."
    )


def _shortened(text: str) -> str:
    half = _LONGEST_EXAMPLE // 2
    text = redact(text)
    return repr(text if len(text) <= _LONGEST_EXAMPLE else f"{text[:half]} ... {text[-half:]}")
