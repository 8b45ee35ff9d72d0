"""Finding a field whose column has another name, and reading lists that a table holds as text."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from reflexion_gym.core.errors import ConfigError, DataError, unknown_name
from reflexion_gym.plumbing.files.columns import Row

# The user's own choice of columns, as pairs of a field and its column.
Chosen = tuple[tuple[str, str], ...]

_STRING = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')(\s+(?=["']))?""", re.DOTALL)


class Field(NamedTuple):
    """The names under which a file may hold one field.

    Args:
        usual: The usual names. The first that a row has is used.
        others: Names to try if the row has no usual one. If several of them hold different values, that is an error.
    """

    usual: Sequence[str]
    others: Sequence[str] = ()


def chosen_columns(columns: object, fields: Mapping[str, Field]) -> Chosen:
    """Checks the user's choice of columns, and returns it as sorted pairs.

    Args:
        columns: The env's `columns` argument, which maps fields to columns, or `None`.
        fields: The fields that the env reads, by name.
    """
    if columns is None:
        return ()
    if not isinstance(columns, Mapping) or not all(isinstance(each, str) for each in columns.values()):
        raise ConfigError(f'columns must map fields to columns, as {{"{next(iter(fields))}": "my_column"}} does.')
    for field in columns.keys() - fields.keys():
        raise unknown_name("field in columns", field, fields)
    return tuple(sorted(columns.items()))


def with_usual_names(row: Row, fields: Mapping[str, Field], chosen: Chosen) -> Row:
    """Returns a copy of the row in which each field that it has is found under a usual name.

    Args:
        row: The row as the file has it.
        fields: The fields that the env reads, by name.
        chosen: The user's own choice of columns.
    """
    found = {field: row[column] for field, column in chosen}
    for field, (usual, others) in fields.items():
        if field in found or any(name in row for name in usual):
            continue
        present = [name for name in others if row.get(name) not in (None, "", [])]
        if any(row[name] != row[present[0]] for name in present):
            raise DataError(
                f"{row.place}: {' and '.join(map(repr, present))} could each be the {field}. "
                f'Say which, as in columns={{"{field}": "{present[0]}"}} (--env-arg).'
            )
        if present:
            found[field] = row[present[0]]
    return Row.at(row.place, {**row, **{fields[field].usual[0]: value for field, value in found.items()}})


def structured(cell: Any) -> Any:
    """Returns the list or dict that a cell holds as text. Any other cell is returned unchanged.

    Args:
        cell: A cell. It may hold JSON, or Python's or NumPy's form, which pandas writes.
    """
    if not isinstance(cell, str) or not re.match(r"""\s*(?:\[[\[{\]]|[{[]["'])""", cell):
        return cell
    try:
        return json.loads(cell)
    except ValueError:  # NumPy leaves out the commas, and Python would then join the strings.
        return ast.literal_eval(_STRING.sub(lambda text: text[1] + ", " * bool(text[2]), cell.strip()))
