"""Where a visitor is in the shop, and what each click does there."""

from __future__ import annotations

import functools
from collections.abc import Callable

from reflexion_gym.envs.webshop import pages
from reflexion_gym.envs.webshop.reward import Grade
from reflexion_gym.envs.webshop.shop import DETAILS, PAGE_SIZE, ItemPage, Listing, Shop

PAPERS_RESULTS = 3
INVALID = "Invalid action!"
_LONGEST_QUERY = 1000


class Browser:
    """`page` is the text of the current page. `grade` is set by a purchase."""

    def __init__(self, shop: Shop, results_per_page: int) -> None:
        self._shop, self._size = shop, results_per_page
        self._paging = results_per_page > PAPERS_RESULTS
        self._query, self._number, self._asin = "", 1, ""
        self._chosen: dict[str, str] = {}
        self.grade: Grade | None = None
        self._go_to_search()

    def commands(self) -> list[str]:
        if self._place == "search":
            return [f"search[{self._shop.instruction}]"]
        return [f"click[{label}]" for label in self._links]

    def search(self, query: str) -> str:
        if self._place != "search" or not query.strip():
            return INVALID
        self._query = query[:_LONGEST_QUERY]
        return self._go_to_results(1)

    def click(self, label: str) -> str:
        if follow := self._links.get(label) or self._unlisted.get(label):
            return follow()
        return self.page if self._place in ("search", "details") else INVALID

    def label_like(self, text: str) -> str:
        """The label that differs from the text only in case, spacing or quotes; else the text."""
        labels = [*self._links, *self._unlisted]
        if text in labels:
            return text
        spellings = [_plain(text), _plain(text.strip("\"'[] ")), _plain(text.replace("/", " | "))]
        return next((label for spelling in spellings for label in labels if _plain(label) == spelling), text)

    def _arrive(self, place: str, page: str, links: dict[str, Callable[[], str]]) -> str:
        self._place, self.page, self._links = place, page, links
        self._unlisted: dict[str, Callable[[], str]] = {}
        return page

    def _go_to_search(self) -> str:
        return self._arrive("search", pages.search_page(self._shop.instruction), {})

    def _go_to_results(self, number: int) -> str:
        start = (number - 1) * self._size
        total, listings = self._listings(start)
        shown = listings[: self._size]
        links: dict[str, Callable[[], str]] = {pages.BACK: self._go_to_search}
        if number > 1:
            links[pages.PREVIOUS] = functools.partial(self._go_to_results, number - 1)
        if self._paging and start + self._size < total:
            links[pages.NEXT] = functools.partial(self._go_to_results, number + 1)
        products = {listing.asin: functools.partial(self._go_to_item, listing.asin) for listing in listings}
        self._arrive(
            "results",
            pages.results_page(number, total, shown),
            links | {each.asin: products[each.asin] for each in shown},
        )
        self._number = number
        if not self._paging:  # The paper's client showed three products and let all ten be clicked.
            self._unlisted.update(products)
        return self.page

    def _listings(self, start: int) -> tuple[int, list[Listing]]:
        """Returns the number of results, and the listings from `start` on, which may span two of the shop's pages."""
        before, skipped = divmod(start, PAGE_SIZE)
        total, listings = self._shop.results(self._query, before + 1)
        if skipped + self._size > PAGE_SIZE:
            listings = listings + self._shop.results(self._query, before + 2)[1]
        return total, listings[skipped:]

    def _go_to_item(self, asin: str) -> str:
        item = self._shop.item(asin)
        self._asin, self._chosen = asin, {}
        return self._show_item(item)

    def _show_item(self, item: ItemPage) -> str:
        links: dict[str, Callable[[], str]] = {
            pages.BACK: self._go_to_search,
            pages.PREVIOUS: functools.partial(self._go_to_results, self._number),
        }
        for name, values in item.options.items():
            links |= {pages.shown(value): functools.partial(self._choose, name, value) for value in values if value}
        links |= {name: functools.partial(self._go_to_details, item, name) for name in DETAILS}
        return self._arrive("item", pages.item_page(item, self._chosen.values()), links | {pages.BUY: self._buy})

    def _choose(self, name: str, value: str) -> str:
        self._chosen[name] = value
        return f"You have clicked {pages.shown(value)}."

    def _go_to_details(self, item: ItemPage, name: str) -> str:
        links: dict[str, Callable[[], str]] = {
            pages.BACK: self._go_to_search,
            pages.PREVIOUS: functools.partial(self._show_item, item),
        }
        return self._arrive("details", pages.details_page(self._shop.details(self._asin, name)), links)

    def _buy(self) -> str:
        self.grade = self._shop.buy(self._asin, self._chosen)
        return self._arrive("done", "Thank you for your purchase.", {})


def _plain(label: str) -> str:
    return "".join(label.casefold().split()).strip("<>")
