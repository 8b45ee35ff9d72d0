"""What a shop tells a visitor, and the shop that runs in this process."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from reflexion_gym.envs.webshop.catalogue import Catalogue
from reflexion_gym.envs.webshop.goals import Goal
from reflexion_gym.envs.webshop.nouns import NounFinder
from reflexion_gym.envs.webshop.products import Product
from reflexion_gym.envs.webshop.reward import Grade, grade

PAGE_SIZE = 10
DETAILS = ("Description", "Features", "Reviews")


class Listing(NamedTuple):
    asin: str
    title: str
    price: str


class ItemPage(NamedTuple):
    options: Mapping[str, list[str]]
    title: str
    facts: list[str]  # the price and the rating


class Shop(Protocol):
    """One visit, for one goal."""

    instruction: str

    def results(self, query: str, page: int) -> tuple[int, list[Listing]]:
        """How many products were found, and the ten of this page, which counts from 1."""

    def item(self, asin: str) -> ItemPage: ...

    def details(self, asin: str, name: str) -> list[str]: ...

    def buy(self, asin: str, options: Mapping[str, str]) -> Grade: ...


class EmbeddedShop:
    def __init__(self, catalogue: Catalogue, goal: Goal, price_seed: int, nouns: NounFinder) -> None:
        self._catalogue, self._goal, self._price_seed, self._nouns = catalogue, goal, price_seed, nouns
        self._listed: dict[str, Product] = {}
        self.instruction = goal.instruction

    def results(self, query: str, page: int) -> tuple[int, list[Listing]]:
        found = self._catalogue.search(query)
        products = [self._catalogue.product(number) for number in found[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]]
        self._listed.update((product.asin, product) for product in products)
        return len(found), [Listing(product.asin, product.title, product.price_tag) for product in products]

    def item(self, asin: str) -> ItemPage:
        product = self._listed[asin]
        return ItemPage(product.options, product.title, [f"Price: {product.price_tag}", "Rating: N.A."])

    def details(self, asin: str, name: str) -> list[str]:
        product = self._listed[asin]
        return {"Description": [product.description], "Features": [f" {each}" for each in product.bullets]}.get(
            name, []
        )

    def buy(self, asin: str, options: Mapping[str, str]) -> Grade:
        product = self._listed[asin]
        return grade(self._goal, product, options.values(), product.price(self._price_seed), self._nouns)
