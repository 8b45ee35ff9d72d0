"""How closely the embedded shop agrees with upstream's recorded rewards and searches.

Usage: python -m benchmarks.webshop_fidelity FOLDER [--spacy]
"""

from __future__ import annotations

import functools
import gzip
import json
import math
import sys
from collections import Counter
from pathlib import Path

from reflexion_gym.envs.webshop.catalogue import Catalogue, open_catalogue, open_goals
from reflexion_gym.envs.webshop.goals import Goal, wanted
from reflexion_gym.envs.webshop.nouns import NounFinder, simple_nouns, spacy_nouns
from reflexion_gym.envs.webshop.products import Product
from reflexion_gym.envs.webshop.reward import can_offer, grade, has_attribute, type_match
from reflexion_gym.envs.webshop.sources import files_in
from reflexion_gym.plumbing.files.rows import read_rows


def _open(folder: Path) -> tuple[Catalogue, list[Product]]:
    catalogue = open_catalogue(files_in(folder, full=False))
    return catalogue, [catalogue.product(number) for number in range(len(catalogue))]


def reward_agreement(folder: Path, *, spacy: bool = False) -> Counter[str]:
    products = {product.asin: product for product in _open(folder)[1]}
    nouns = json.loads(gzip.decompress((folder / "title_nouns.json.gz").read_bytes()))
    by_title = {products[asin].title: listed for asin, listed in nouns.items()}
    finders: dict[str, NounFinder] = {"reference": by_title.__getitem__, "simple": simple_nouns}
    if spacy:
        finders["spaCy"] = functools.cache(spacy_nouns)
    agreed: Counter[str] = Counter()
    for case in read_rows(folder / "reward_cases.jsonl.gz"):
        stated, agreed["cases"] = case["goal"], agreed["cases"] + 1
        options = stated["goal_options"]
        options = list(options.items()) if isinstance(options, dict) else options
        goal = Goal(products[stated["asin"]], "", stated["attributes"], options, stated["price_upper"])
        for name, finder in finders.items():
            score = grade(goal, products[case["asin"]], case["options"].values(), case["price"], finder).score
            agreed[f"rewards, {name} nouns"] += math.isclose(score, case["reward"])
            agreed[f"verdicts, {name} nouns"] += (score == 1) == (case["reward"] == 1)
    return agreed


def search_agreement(folder: Path) -> tuple[float, float]:
    """The share of equal top results, and the mean overlap of the top ten."""
    catalogue, products = _open(folder)
    same_top, overlaps = [], []
    for case in read_rows(folder / "search_cases.jsonl.gz"):
        ours = [products[number].asin for number in catalogue.search(case["query"])[:10]]
        theirs = [asin for asin, _ in case["hits"][:10]]
        same_top.append(ours[:1] == theirs[:1])
        overlaps.append(len(set(ours) & set(theirs)) / len(theirs) if theirs else float(not ours))
    return sum(same_top) / len(same_top), sum(overlaps) / len(overlaps)


def impossible_goals(folder: Path) -> dict[str, int]:
    """Tries every product, with every choice of options, on the goals that are left out."""
    catalogue, products = _open(folder)
    rows = open_goals(catalogue, "synthetic").rows.tolist()

    @functools.cache
    def suitable(number: int) -> list[Product]:
        goal = wanted(products[number], "synthetic", 0)
        of_type = (each for each in products if type_match(goal.product, each, simple_nouns) == 1)
        return [each for each in of_type if all(has_attribute(each, attribute) for attribute in goal.attributes)]

    met = [
        any(can_offer(each, wanted(products[number], "synthetic", variant).options) for each in suitable(number))
        for number, variant, possible in rows
        if not possible
    ]
    return {"goals": len(rows), "left out": len(met), "of those, met by any product": sum(met)}


if __name__ == "__main__":
    data = Path(sys.argv[1])
    print(dict(reward_agreement(data, spacy="--spacy" in sys.argv)))
    print("search: top result {:.1%}, top ten {:.2%}".format(*search_agreement(data)))
    print(impossible_goals(data))
