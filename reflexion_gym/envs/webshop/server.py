"""A visit to a running upstream WebShop."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import TypeVar
from urllib.parse import quote

from bs4 import BeautifulSoup, Tag

from reflexion_gym.core.errors import ServiceError
from reflexion_gym.core.secrets import server_of
from reflexion_gym.envs.webshop.reward import Grade
from reflexion_gym.envs.webshop.shop import ItemPage, Listing
from reflexion_gym.plumbing.net.web import get, with_retries

Result = TypeVar("Result")

_TRIES = 4
_PARTS = {"type": "r_type", "attribute": "r_att", "option": "r_option", "price": "r_price"}


class ServerShop:
    """Reads only what the embedded shop also shows, so the goal that the last page hides never reaches an agent."""

    def __init__(self, server: str, goal_number: int) -> None:
        self._server, self._session = server.rstrip("/"), f"fixed_{goal_number}"
        self._keywords = "-"
        self.instruction = self._read(_instruction, self._session)

    def results(self, query: str, page: int) -> tuple[int, list[Listing]]:
        # None of these is part of a word. The server cannot route a slash, and `<r>` asks it for random products.
        plain = re.sub(r"[/<>]", " ", query).strip()
        self._keywords = plain if re.match(r"\w", plain) else repr([plain])
        return self._read(_results, "search_results", self._session, self._keywords, str(page))

    def item(self, asin: str) -> ItemPage:
        return self._read(_item, "item_page", self._session, asin, self._keywords, "1", "{}")

    def details(self, asin: str, name: str) -> list[str]:
        return self._read(_details, "item_sub_page", self._session, asin, self._keywords, "1", name, "{}")

    def buy(self, asin: str, options: Mapping[str, str]) -> Grade:
        # Only an option's name can hold a slash, and names are not scored.
        return self._read(_grade, "done", self._session, asin, repr(dict(options)).replace("/", "|"))

    def _read(self, parse: Callable[[BeautifulSoup], Result], *parts: str) -> Result:
        url = "/".join([self._server, *(quote(part, safe="", errors="replace") for part in parts)])
        response = with_retries(url, lambda: get(url), tries=_TRIES)
        page = f"The page /{parts[0]} of {server_of(url)}"
        if not response.ok:
            raise ServiceError(
                f"{page} gave HTTP {response.status_code}. Check that it is a WebShop server, that it has not "
                f"restarted, and that its catalogue has the goal {self._session}."
            )
        try:
            return parse(BeautifulSoup(response.content.decode(errors="replace"), "html.parser"))
        except (LookupError, ValueError, TypeError):
            raise ServiceError(f"{page} is not in WebShop's form. Check server=.") from None


def _instruction(page: BeautifulSoup) -> str:
    _, *lines = page.select("#instruction-text h4")[0].find_all(string=True)
    return "".join(map(str, lines))


def _results(page: BeautifulSoup) -> tuple[int, list[Listing]]:
    total = re.findall(r"Total results: (\d+)", " ".join(map(_own_text, page.select("h3"))))[0]
    columns = (map(_own_text, page.select(part)) for part in ("a.product-link", "h4.product-title", "h5.product-price"))
    return int(total), [Listing(*fields) for fields in zip(*columns, strict=True)]


def _item(page: BeautifulSoup) -> ItemPage:
    options: dict[str, list[str]] = {}
    for toolbar in page.select("div.radio-toolbar"):
        heading = toolbar.find_previous("h4")
        options[_own_text(heading) if heading else ""] = [
            str(radio["value"]) for radio in toolbar.select("input[type=radio]")
        ]
    title = page.select("h2")[-1]
    facts = [text for text in map(_own_text, title.find_all_next("h4")) if text.startswith(("Price:", "Rating:"))]
    return ItemPage(options, _own_text(title), facts)


def _details(page: BeautifulSoup) -> list[str]:
    _instruction(page)  # An empty page is a product without reviews only if it is the shop's.
    return [_own_text(paragraph) for paragraph in page.select("p.product-info")]


def _grade(page: BeautifulSoup) -> Grade:
    score = float(page.select("#reward pre")[0].get_text())
    if not 0 <= score <= 1:
        raise ValueError(score)
    parts = dict(
        re.findall(r"(r_\w+)\W+([\d.]+|True|False)", " ".join(each.get_text() for each in page.select("#reward_info")))
    )
    return Grade(score, tuple(kind for kind, key in _PARTS.items() if parts.get(key, "1") not in ("1", "1.0", "True")))


def _own_text(element: Tag) -> str:
    """Returns the element's first text only. Some headings are never closed, and so hold the rest of the page."""
    first = next(iter(element.children), "")
    return str(first) if isinstance(first, str) else ""
