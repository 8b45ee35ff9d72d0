"""Tests for the tasks in EvalPlus's files, with corrections for the broken ones."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

# HumanEval/32 has many right answers. Its released test swaps the polynomial and its root, so nothing passes.
_BROKEN_ROOT_TEST = "assert _poly(*candidate(*inp), inp) <= 0.0001"
_ROOT_TEST = "out = candidate(*inp); assert out == exp or abs(_poly(*inp, out)) <= 0.0001"
# MBPP 737, 787 and 794 compute this and never assert it, so everything passes.
_UNASSERTED = "        exact_match = exp == (out is not None)\n\n"
_ASSERTED = _UNASSERTED + "    assert exact_match\n"

# For the files that hold only inputs. It runs in the checker, as does the reference.
_AGAINST_REFERENCE = """
import copy, json, math, re

def shaped(value, like):
    # JSON has lost the tuples, sets, complex numbers and dict keys that the example's arguments show.
    if isinstance(like, (list, tuple, set)) and isinstance(value, list):
        models = list(like) or [None]
        items = [shaped(item, models[min(index, len(models) - 1)]) for index, item in enumerate(value)]
        return type(like)(items)
    if isinstance(like, dict) and like and isinstance(value, dict):
        key, item = next(iter(like.items()))
        keys = [int(k) if type(key) is int and k.lstrip("-").isdigit() else k for k in value]
        return dict(zip(keys, [shaped(each, item) for each in value.values()]))
    if isinstance(value, str) and type(like) in (int, float, complex) and re.fullmatch(r"[-+\\d.ej()]+", value):
        return complex(value) if isinstance(like, complex) else float(value)
    return value

def same(actual, expected):
    if isinstance(expected, float) and isinstance(actual, (int, float)):
        both_nan = actual != actual and expected != expected
        return both_nan or math.isclose(actual, expected, rel_tol=1e-7, abs_tol=atol or 1e-6)
    if isinstance(expected, (list, tuple)) and type(actual) is type(expected):
        return actual == expected or len(actual) == len(expected) and all(map(same, actual, expected))
    return actual == expected

reference, shown = {{}}, []
exec({reference!r}, reference)
solve, atol, checked = reference[{name!r}], {atol!r}, 0
try:
    exec({example!r}, {{"math": math, {name!r}: lambda *arguments: shown.extend(arguments)}})
except Exception:
    pass
for inputs in json.loads({inputs!r}):
    try:
        inputs = [shaped(value, like) for value, like in zip(inputs, shown + [None] * len(inputs))]
        expected = solve(*copy.deepcopy(inputs))
    except Exception:
        continue
    actual, checked = {candidate}(*inputs), checked + 1
    if {name!r} == "find_zero":
        assert actual == expected or abs(reference["poly"](*inputs, actual)) <= atol
    elif {as_set!r}:
        assert set(actual) == set(expected)
    elif {as_truth!r}:
        assert bool(actual) == bool(expected)
    else:
        assert same(actual, expected)
assert checked
"""


def corrected(test: str) -> str:
    return test.replace(_BROKEN_ROOT_TEST, _ROOT_TEST).replace(_UNASSERTED, _ASSERTED)


def against_reference(row: Mapping[str, Any], reference: str, example: str) -> str:
    """Returns a test that compares the program with the reference. The `example` assert shows how to compare."""
    name = row["entry_point"]
    # The test has variables of its own, and two HumanEval functions are called `solve`.
    is_taken = re.search(rf"\b{re.escape(name)}\b", _AGAINST_REFERENCE) and name != "find_zero"
    return f"_candidate = {name}" * bool(is_taken) + _AGAINST_REFERENCE.format(
        reference=reference,
        name=name,
        candidate="_candidate" if is_taken else name,
        atol=row.get("atol") or 0,
        example=example,
        inputs=json.dumps([*row["base_input"], *(row.get("plus_input") or ())]),
        as_set=example.startswith("assert set("),
        as_truth=bool(example) and "==" not in example and "isclose" not in example,
    )
