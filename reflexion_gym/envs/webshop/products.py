"""Products, read from upstream's files."""

from __future__ import annotations

import json
import random
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from reflexion_gym.core.errors import DataError
from reflexion_gym.plumbing.files.columns import Row
from reflexion_gym.plumbing.files.json_rows import json_rows
from reflexion_gym.plumbing.files.text import read_text, text_chunks

_LARGEST_CATALOGUE = 64 << 30
_LARGEST_TABLE = 1 << 30
_LONGEST_ASIN = 10
_PRICE_IF_NONE = 100.0


class CatalogueFiles(NamedTuple):
    products: Path
    attributes: Path
    human_goals: Path | None


class CustomerRequest(NamedTuple):
    """What a customer asked for, of one product. A synthetic request stands for every choice of options."""

    text: str
    attributes: list[str]
    options: list[str]


class Product(NamedTuple):
    asin: str
    title: str
    description: str
    bullets: list[str]
    prices: list[float]
    options: dict[str, list[str]]
    category: str
    query: str
    path: str
    attributes: list[str]
    synthetic: CustomerRequest | None
    human: list[CustomerRequest]

    @classmethod
    def restored(cls, fields: list[Any]) -> Product:
        product = cls(*fields)
        synthetic = product.synthetic and CustomerRequest(*product.synthetic)
        return product._replace(synthetic=synthetic, human=[CustomerRequest(*each) for each in product.human])

    @property
    def price_tag(self) -> str:
        return " to ".join(f"${price}" for price in self.prices)

    @property
    def search_text(self) -> str:
        options = ", and ".join(f"{name}: {', '.join(values)}" for name, values in self.options.items())
        return " ".join([self.title, self.description, *self.bullets[:1], options])

    def price(self, seed: int) -> float:
        """The price that is scored. Where the tag shows a range, it is drawn from that."""
        return random.Random(f"{seed}/price/{self.asin}").uniform(self.prices[0], self.prices[-1])


def read_products(files: CatalogueFiles) -> Iterator[Product]:
    attributes = _by_asin(files.attributes, dict, "attributes")
    human = _by_asin(files.human_goals, list, "human goals") if files.human_goals else {}
    seen: set[str] = set()
    for row in json_rows(files.products, text_chunks(files.products, max_bytes=_LARGEST_CATALOGUE), unique_keys=False):
        if "asin" not in row:
            raise DataError(f"{row.place}, has no asin, which every product needs. docs/webshop.md has the format.")
        asin = str(row["asin"])
        if asin != "nan" and len(asin) <= _LONGEST_ASIN and asin not in seen:
            seen.add(asin)
            entry = attributes.get(asin, {})
            yield _product(asin, row)._replace(
                attributes=_texts(files.attributes, asin, entry.get("attributes", ["DUMMY_ATTR"])),
                synthetic=_request(files.attributes, asin, entry) if entry.get("instruction") else None,
                human=[_request(files.human_goals, asin, record) for record in human.get(asin, ())],
            )
    if not seen:
        raise DataError(f"{files.products} holds no product. Fetch it again.")
    if seen.isdisjoint(attributes):
        raise DataError(f"{files.attributes} describes none of the products in {files.products}. Give matching files.")


def _product(asin: str, row: Row) -> Product:
    try:
        bullets, choices = row.get("small_description") or "", row.get("customization_options") or {}
        pieces = (re.sub(r"[^\d.]", "", piece) for piece in (row.get("pricing") or "").split("$")[1:3])
        return Product(
            asin,
            str(row["name"]),
            str(row.get("full_description") or ""),
            [str(bullet) for bullet in (bullets if isinstance(bullets, list) else [bullets])],
            [float(piece.rstrip(".")) for piece in pieces] or _unpriced(row.get("pricing")),
            {
                name.lower(): [each["value"].strip().replace("/", " | ").lower() for each in values]
                for name, values in choices.items()
                if values is not None
            },
            str(row.get("category") or ""),
            str(row.get("query") or "").lower().strip(),
            str(row.get("product_category") or ""),
            [],
            None,
            [],
        )
    except DataError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError):
        raise DataError(
            f"{row.place}: cannot read the pricing or the options of {asin}. docs/webshop.md has the format."
        ) from None


def _unpriced(pricing: str | None) -> list[float]:
    if re.search(r"\d", pricing or ""):
        raise ValueError("A price needs its $.")
    return [_PRICE_IF_NONE]


def _request(path: Path | None, asin: str, record: Any) -> CustomerRequest:
    if not isinstance(record, dict) or not isinstance(record.get("instruction"), str):
        raise DataError(f"{path}: a goal of {asin} has no instruction. docs/webshop.md has the format.")
    wanted, options = (record.get(f"instruction_{kind}") or [] for kind in ("attributes", "options"))
    return CustomerRequest(record["instruction"], _texts(path, asin, wanted), _texts(path, asin, options))


def _texts(path: Path | None, asin: str, value: Any) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        raise DataError(f"{path}: the attributes and options of {asin} must be lists of text, not {value!r:.60}.")
    return value


def _by_asin(path: Path, kind: type, what: str) -> Mapping[str, Any]:
    text = read_text(path, max_bytes=_LARGEST_TABLE)
    try:
        table = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is cut short or not JSON ({error!s:.80}). Fetch it again.") from None
    if not isinstance(table, dict) or not all(isinstance(entry, kind) for entry in table.values()):
        raise DataError(f"{path} is not a file of {what} by asin. docs/webshop.md has the format.")
    return table
