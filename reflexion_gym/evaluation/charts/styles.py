"""How each curve looks. Colour, dash and marker all differ, so that any one of them is enough in print."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

# On light and on dark pages. Most are Okabe and Ito's, which people with colour blindness can tell apart.
COLOURS = (
    ("#0072b2", "#4fa3e3"),
    ("#d55e00", "#f58a3c"),
    ("#008f68", "#35c496"),
    ("#1b2028", "#f2f4f7"),
    ("#c4609a", "#e796c4"),
    ("#b58300", "#f0e442"),
    ("#5e2a8c", "#9a7bf0"),
    ("#3b9fd8", "#a8e0ff"),
)
_DASHES = ((), (6, 3), (1.5, 2.5), (9, 3, 1.5, 3), (13, 4), (3.5, 3), (8, 2.5, 1.5, 2.5, 1.5, 2.5), (13, 3, 4, 3))
# As matplotlib's name and as an SVG path around the origin.
_MARKERS = (
    ("o", "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0"),
    ("s", "M-3.5-3.5h7v7h-7z"),
    ("^", "M0-5l4.8 8.4h-9.6z"),
    ("D", "M0-5l5 5-5 5-5-5z"),
    ("v", "M0 5l4.8-8.4h-9.6z"),
    ("P", "M-1.5-5h3v3.5H5v3H1.5V5h-3V1.5H-5v-3h3.5z"),
    ("X", "M0-2l2.7-2.7 2 2L2 0l2.7 2.7-2 2L0 2l-2.7 2.7-2-2L-2 0l-2.7-2.7 2-2z"),
    ("*", "M0-6l1.5 4h4.3L2.4.7l1.2 4.2L0 2.5l-3.6 2.4 1.2-4.2L-5.8-2h4.3z"),
)


class Style(NamedTuple):
    css_class: str
    colour: str
    dashes: tuple[float, ...]
    marker: str
    marker_path: str


def style(number: int) -> Style:
    """Returns the look of the nth curve. After the eighth, the colours come again with other dashes and markers."""
    turn, place = divmod(number, len(COLOURS))
    dashes, marker = _DASHES[(place + 2 * turn) % len(_DASHES)], _MARKERS[(place + turn) % len(_MARKERS)]
    return Style(f"s{place}", COLOURS[place][0], dashes, *marker)


def paper_style(number: int) -> Style:
    return Style("paper", "#737373", _DASHES[number + 1], ".", "M-2 0a2 2 0 1 0 4 0a2 2 0 1 0-4 0")


def styles_by_arm(arms_by_run: Sequence[Sequence[str]]) -> list[dict[str, Style]]:
    """Returns a style for each arm of each run. If there are too many, arms of the same name share one."""
    keys = [[(number, arm) for arm in arms] for number, arms in enumerate(arms_by_run)]
    if sum(map(len, keys)) > len(COLOURS):
        keys = [[(0, arm) for arm in arms] for arms in arms_by_run]
    distinct = list(dict.fromkeys(key for each in keys for key in each))
    return [{key[1]: style(distinct.index(key)) for key in each} for each in keys]
