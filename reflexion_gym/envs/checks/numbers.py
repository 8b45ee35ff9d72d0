"""Reading numbers as people and models write them."""

from __future__ import annotations

import re
from fractions import Fraction

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d{1,300})(?:\.\d{1,300})?|\.\d{1,300}"
_NUMBER = re.compile(
    rf"(?<![\w.])(?P<sign>-?)[$\u20ac\u00a3]?(?P<digits>{_DIGITS})(?P<exponent>[eE][-+]?\d{{1,3}})?(?:/(?P<divisor>\d{{1,30}}))?"
)
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}")
_DECORATION = " \t\n$%.*\u00b0"
_TOLERANCE = Fraction(1, 10**12)  # for the rounding error of a float


def whole_number(text: str) -> Fraction | None:
    """Returns the number if the whole text is one number, and else `None`."""
    found = _NUMBER.fullmatch(_plain(text).strip().removeprefix("+").rstrip(_DECORATION).lstrip("$* "))
    return _value(found) if found else None


def stated_number(answer: str) -> Fraction | None:
    """Returns the only number in the answer, or in the part after its last `=`. With several, it returns `None`."""
    result = _plain(answer).rpartition("####")[2].rpartition("=")[2]
    values = set(map(_value, _NUMBER.finditer(result)))
    return values.pop() if len(values) == 1 else None


def are_equal(given: Fraction | None, right: Fraction) -> bool:
    if given is None or right.denominator == 1:
        return given == right
    return abs(given - right) <= _TOLERANCE * abs(right)


def _plain(text: str) -> str:
    text = _LATEX_FRACTION.sub(r"\1/\2", text).replace("\u2212", "-").replace("{,}", ",")
    return re.sub(r"\\(?=[$%])|\\[,!]", "", text)


def _value(found: re.Match[str]) -> Fraction | None:
    divisor = int(found["divisor"] or 1)
    number = Fraction(found["sign"] + found["digits"].replace(",", "") + (found["exponent"] or ""))
    return number / divisor if divisor else None
