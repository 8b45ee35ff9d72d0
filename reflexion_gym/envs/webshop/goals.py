"""Goals: what the customer wants, worded and ordered as upstream does it."""

from __future__ import annotations

import math
import random
from typing import NamedTuple

from reflexion_gym.envs.webshop.products import CustomerRequest, Product

KINDS = ("human", "synthetic")
_ORDER_SEED = 233
_CAPS = range(10, 1000, 10)
_NO_CAP = 1_000_000.0

# A human goal names only the value. A synthetic one has the option's name too.
Option = str | tuple[str, str]


class Goal(NamedTuple):
    product: Product
    text: str
    attributes: list[str]
    options: list[Option]
    price_cap: float

    @property
    def instruction(self) -> str:
        return self.text + ("" if self.price_cap == _NO_CAP else f", and price lower than {self.price_cap:.2f} dollars")


def goal_count(product: Product, kind: str) -> int:
    if kind == "human":
        return len(_human_requests(product))
    return math.prod(map(len, product.options.values())) if product.synthetic else 0


def wanted(product: Product, kind: str, number: int) -> Goal:
    """Returns the product's goal with this number, without a price cap."""
    if kind == "human":
        request = _human_requests(product)[number]
        return Goal(product, request.text.strip("."), request.attributes, list(request.options), _NO_CAP)
    assert product.synthetic
    chosen = []
    for name in sorted(product.options, reverse=True):  # The last name varies fastest.
        number, position = divmod(number, len(product.options[name]))
        chosen.append((name, product.options[name][position]))
    chosen.reverse()
    text = ", and ".join(f"{name}: {value}" for name, value in chosen)
    return Goal(
        product, product.synthetic.text + (text and f" with {text}"), product.synthetic.attributes, [*chosen], _NO_CAP
    )


def capped_goal(product: Product, kind: str, number: int, seed: int) -> Goal:
    price = product.price(seed)
    above = [cap for cap in _CAPS if cap > price][:4]
    draw = random.Random(f"{seed}/cap/{product.asin}/{number if kind == 'human' else kind}")
    return wanted(product, kind, number)._replace(
        price_cap=float(max(draw.sample(above, 2))) if len(above) > 1 else _NO_CAP
    )


def upstream_order(count: int) -> list[int]:
    order = list(range(count))
    random.Random(_ORDER_SEED).shuffle(order)
    return order


def _human_requests(product: Product) -> list[CustomerRequest]:
    return [request for request in product.human if request.attributes]
