"""The score of a purchase. It must equal that of the original WebShop, so the original's quirks are kept."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from reflexion_gym.envs.webshop.goals import Goal, Option
from reflexion_gym.envs.webshop.nouns import NounFinder
from reflexion_gym.envs.webshop.products import Product

_PATH_SEPARATOR = "\u203a"


_THRESHOLD = 85
_LATIN_1 = dict.fromkeys(range(128, 256))
# Upstream's vocabulary. The first that occurs in a string wins, so "titanium" is tan.
_COLOUR_TEXT = """
alabaster apricot aqua ash asphalt azure banana beige black blue blush bordeaux bronze brown burgundy camel camo
caramel champagne charcoal cheetah chestnut chocolate christmas coffee cognac copper coral cranberry cream crystal
dark denim eggplant elephant espresso fuchsia gold granite grape graphite grass gray green grey heather indigo ivory
ivy khaki lavender lemon leopard light lilac lime magenta maroon mauve merlot midnight mint mocha multicolor
mushroom mustard natural navy nude olive orange peach pewter pink plum purple rainbow red rose royal rust sand
sapphire seashell silver skull slate steel stone stonewash sunflower tan taupe teal tiger turquoise violet walnut
wheat white wine yellow
"""
COLOURS = tuple(_COLOUR_TEXT.split())


class Grade(NamedTuple):
    score: float
    missed: tuple[str, ...]  # of "type", "attribute", "option" and "price"


def grade(goal: Goal, bought: Product, values: Collection[str], price: float, nouns: NounFinder) -> Grade:
    """Scores a purchase against the goal. `values` are the values of the options that were chosen."""
    type_score = type_match(goal.product, bought, nouns)
    checks = {
        "attribute": [has_attribute(bought, attribute) for attribute in goal.attributes],
        "option": [any(option_meets(value, option) for value in values) for option in goal.options],
        "price": [price <= goal.price_cap],
    }
    results = [met for each in checks.values() for met in each]
    missed = ["type"] * (type_score < 1) + [kind for kind, each in checks.items() if not all(each)]
    return Grade(sum(results) / len(results) * type_score, tuple(missed))


def has_attribute(product: Product, attribute: str) -> bool:
    if attribute in product.attributes or any(similar(own, attribute) for own in product.attributes):
        return True
    return any(attribute in text.lower() for text in (product.title, " ".join(product.bullets), product.description))


def type_match(wanted: Product, bought: Product, nouns: NounFinder) -> float:
    wanted_nouns = nouns(wanted.title)
    title_score = len(set(wanted_nouns) & set(nouns(bought.title))) / len(wanted_nouns) if wanted_nouns else 0.2
    if title_score < 0.1:
        return 0.1 if title_score else 0.0
    shared_parts = set.intersection(
        *({part.strip() for part in each.path.split(_PATH_SEPARATOR)} for each in (wanted, bought))
    )
    return 1.0 if wanted.query == bought.query or len(shared_parts) >= 2 or title_score > 0.2 else 0.5


def can_offer(product: Product, options: Sequence[Option]) -> bool:
    """Whether some choice of one value per option meets all of these."""
    reachable: set[frozenset[Option]] = {frozenset()}
    for values in product.options.values():
        offers = {frozenset(option for option in options if option_meets(value, option)) for value in values}
        reachable |= {met | offer for met in reachable for offer in offers}
    return frozenset(options) in reachable


@functools.lru_cache(maxsize=1 << 16)
def similar(bought: str, wanted: str) -> bool:
    """Returns whether the token set ratio is above 85. It uses difflib, because RapidFuzz gives other ratios."""
    ours, theirs = _words(bought), _words(wanted)
    if not ours or not theirs:
        return False
    if ours <= theirs or theirs <= ours:
        return True
    shared = sorted(ours & theirs)
    common, first, second = (" ".join(shared + sorted(rest)) for rest in (set[str](), ours - theirs, theirs - ours))
    return _close(common, first) or _close(common, second) or _close(first, second)


@functools.lru_cache(maxsize=1 << 16)
def option_meets(value: str, wanted: Option) -> bool:
    return similar(_as_compared(value), _as_compared(wanted))


def _as_compared(option: Option) -> str:
    """Returns the text that is compared for an option: the first colour that it holds, or else the whole option.

    A string holds a colour if it contains it. A (name, value) pair holds one only if the name or the value equals it.
    """
    return next((colour for colour in COLOURS if colour in option), str(option))


def _words(text: str) -> set[str]:
    return set(re.sub(r"\W", " ", text.translate(_LATIN_1)).lower().split())


def _close(a: str, b: str) -> bool:
    matcher = difflib.SequenceMatcher(None, a, b)
    bounds = (matcher.real_quick_ratio, matcher.quick_ratio, matcher.ratio)
    return all(round(100 * ratio()) > _THRESHOLD for ratio in bounds)
