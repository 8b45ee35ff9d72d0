"""A catalogue's products in a search index, and its goals."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from reflexion_gym.envs.webshop.goals import KINDS, Goal, goal_count, upstream_order, wanted
from reflexion_gym.envs.webshop.nouns import simple_nouns
from reflexion_gym.envs.webshop.products import CatalogueFiles, Product, read_products
from reflexion_gym.envs.webshop.reward import can_offer, has_attribute, option_meets, type_match
from reflexion_gym.plumbing.search.index import SearchIndex, write_index
from reflexion_gym.plumbing.search.index_cache import StoredIndex, open_index

RESULTS = 50
_DIGEST = "digest"


class Catalogue(StoredIndex):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._index = SearchIndex(folder)
        self.digest = (folder / _DIGEST).read_text()
        self._asin_ranks = np.load(folder / "asin_ranks.npy")
        self.goal_counts = {kind: np.load(folder / f"{kind}.npy") for kind in KINDS}  # by product

    def __len__(self) -> int:
        return len(self._index)

    def product(self, number: int) -> Product:
        return Product.restored(self._index.document(number))

    def search(self, query: str) -> list[int]:
        return self._index.search(query, RESULTS, self._asin_ranks)


class GoalTable(StoredIndex):
    """One row per goal, in upstream's order: its product, its number there, and whether a purchase can meet it."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.rows = np.load(folder / "goals.npy", mmap_mode="r")


def open_catalogue(files: CatalogueFiles) -> Catalogue:
    return open_index(Catalogue, [path for path in files if path], lambda folder: _write_catalogue(folder, files))


def open_goals(catalogue: Catalogue, kind: str) -> GoalTable:
    return open_index(
        GoalTable, [catalogue.folder / f"{kind}.npy"], lambda folder: _write_goals(folder, catalogue, kind)
    )


def _write_catalogue(folder: Path, files: CatalogueFiles) -> None:
    asins: list[str] = []
    counts: dict[str, list[int]] = {kind: [] for kind in KINDS}
    digest = hashlib.sha256()

    def entries() -> Iterator[tuple[str, Any]]:
        for product in read_products(files):
            asins.append(product.asin)
            digest.update(json.dumps(product).encode())
            for kind in KINDS:
                counts[kind].append(goal_count(product, kind))
            yield product.search_text, product

    write_index(folder, entries())
    np.save(folder / "asin_ranks.npy", np.argsort(np.argsort(asins)))
    for kind in KINDS:
        np.save(folder / f"{kind}.npy", np.array(counts[kind]))
    (folder / _DIGEST).write_text(digest.hexdigest())


def _write_goals(folder: Path, catalogue: Catalogue, kind: str) -> None:
    counts = catalogue.goal_counts[kind]
    rows = np.zeros((int(counts.sum()), 3), dtype=np.int32)
    position = 0
    for number in map(int, np.flatnonzero(counts)):
        purchases = _PossiblePurchases(catalogue, catalogue.product(number))
        for variant in range(counts[number]):
            rows[position] = number, variant, purchases.can_meet(wanted(purchases.product, kind, variant))
            position += 1
    np.save(folder / "goals.npy", rows[upstream_order(len(rows))])


class _PossiblePurchases:
    """The purchases that might meet a product's goals: the product itself, and the 50 that are most like it."""

    def __init__(self, catalogue: Catalogue, product: Product) -> None:
        self._catalogue, self.product = catalogue, product
        self._has = functools.cache(functools.partial(has_attribute, product))
        self._rivals_with = functools.cache(self._find_rivals)

    def can_meet(self, goal: Goal) -> bool:
        if all(map(self._has, goal.attributes)):
            as_named = all(isinstance(option, tuple) and option_meets(option[1], option) for option in goal.options)
            if as_named or can_offer(self.product, goal.options):
                return True
        return any(can_offer(rival, goal.options) for rival in self._rivals_with(tuple(goal.attributes)))

    def _find_rivals(self, attributes: tuple[str, ...]) -> list[Product]:
        alike = map(self._catalogue.product, self._catalogue.search(" ".join([self.product.title, *attributes])))
        return [
            rival
            for rival in alike
            if rival.asin != self.product.asin and type_match(self.product, rival, simple_nouns) == 1
            if all(has_attribute(rival, attribute) for attribute in attributes)
        ]
