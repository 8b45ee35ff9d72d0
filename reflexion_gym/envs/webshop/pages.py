"""Pages as the text that ReAct and Reflexion saw."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Collection, Iterable

from reflexion_gym.envs.webshop.shop import DETAILS, ItemPage, Listing

SEARCH, BACK, PREVIOUS, NEXT, BUY = "Search", "Back to Search", "< Prev", "Next >", "Buy Now"


def search_page(instruction: str) -> str:
    return _lines("WebShop", "Instruction: ", instruction) + _buttons(SEARCH)


def results_page(number: int, total: int, listings: Iterable[Listing]) -> str:
    head = (
        _buttons(BACK) + _lines(f"Page {number} (Total results: {total})") + _buttons(*[PREVIOUS] * (number > 1), NEXT)
    )
    return head + "".join(_buttons(asin) + _lines(title, price) for asin, title, price in listings)


def item_page(item: ItemPage, chosen: Collection[str]) -> str:
    options = (
        _lines(name)
        + "".join(f"[[{shown(value)}]]" if value in chosen else f"[{shown(value)}]" for value in values if value)
        for name, values in item.options.items()
    )
    return _buttons(BACK, PREVIOUS) + "".join(options) + _lines(item.title, *item.facts) + _buttons(*DETAILS, BUY)


def details_page(paragraphs: Iterable[str]) -> str:
    return _buttons(BACK, PREVIOUS) + _lines(*paragraphs)


def shown(text: str) -> str:
    """Returns the text with its backslash escapes decoded, as the paper's client showed it."""
    if "\\" in text:
        with contextlib.suppress(UnicodeError), warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # about escapes that mean nothing
            return text.encode().decode("unicode-escape").encode("latin-1").decode()
    return text


def _lines(*texts: str) -> str:
    return "".join(f"\n{shown(text)} " for text in texts if text.strip())


def _buttons(*labels: str) -> str:
    return "".join(f"\n[{label}] " for label in labels)
