"""Arrays, data frames, images and sorted containers as they cross. A library is imported only when it is needed."""

from __future__ import annotations

import ast
from importlib import import_module
from typing import Any

from .channel import require_fit
from .kinds import Immutable, Mutable, Parts, load


def _describe(dtype: Any) -> str:
    return repr(load("numpy.lib.format", "dtype_to_descr")(dtype))


def _dtype(description: str) -> Any:
    return load("numpy.lib.format", "descr_to_dtype")(ast.literal_eval(description))


def _array_form(array: Any) -> Parts:
    return _describe(array.dtype), array.shape, "F" if array.flags.fnc else "C", type(array).__name__


def _empty_array(description: str, shape: Parts, order: str, subclass: str) -> Any:
    array = load("numpy", "empty")(shape, _dtype(description), order)
    return array.view(load("numpy", subclass)) if subclass in ("matrix", "recarray") else array


def _array_contents(array: Any) -> Parts:
    require_fit(array.nbytes)
    plain = load("numpy", "asarray")(array)
    return (
        plain.shape,
        plain.flags.writeable,
        tuple(plain.ravel().tolist()) if plain.dtype.hasobject else plain.tobytes(),
    )


def _fill_array(array: Any, contents: Parts) -> Any:
    shape, writeable, data = contents
    if array.shape != shape:
        array.resize(shape)
    array.flags.writeable = True
    if array.dtype.hasobject:
        for place, item in zip(load("numpy", "ndindex")(shape), data, strict=True):
            array[place] = item
    elif data:
        array[...] = load("numpy", "frombuffer")(data, array.dtype).reshape(shape)
    array.flags.writeable = writeable
    return array


def _array_parts(array: Any) -> Parts:
    return _array_form(array), _array_contents(array)


def _array(form: Parts, contents: Parts) -> Any:
    return _fill_array(_empty_array(*form), contents)


def view_parts(view: Any) -> Parts | None:
    """Returns where a view lies within its base array, or `None` if the array is not a simple view."""
    base = view.base
    if not (type(base) is type(view) and base.flags.forc and view.size and not base.dtype.hasobject):
        return None
    offset = view.__array_interface__["data"][0] - base.__array_interface__["data"][0]
    return base, _describe(view.dtype), view.shape, offset, view.strides, view.flags.writeable


def _view(base: Any, description: str, shape: Parts, offset: int, strides: Parts, writeable: bool) -> Any:
    numpy, dtype = import_module("numpy"), _dtype(description)
    if dtype.hasobject or base.dtype.hasobject:  # Their bytes are addresses.
        raise TypeError(dtype)
    view = numpy.ndarray(shape, dtype, base if base.flags.forc else numpy.ascontiguousarray(base), offset, strides)
    view.flags.writeable &= writeable
    return view


def _column_parts(column: Any) -> Parts:
    """Returns the values of a series or an index as plain parts."""
    if isinstance(column.dtype, load("numpy", "dtype")):
        return "numpy", *_array_parts(column.to_numpy())
    if column.dtype.name == "category":
        return "category", _array_parts(column.array.codes), _index_parts(column.dtype.categories), column.dtype.ordered
    return "extension", str(column.dtype), tuple(column.tolist())


def _column(how: str, *parts: Any) -> Any:
    pandas = import_module("pandas")
    if how == "category":
        return pandas.Categorical.from_codes(_array(*parts[0]), _index(*parts[1]), parts[2])
    return _array(*parts).copy() if how == "numpy" else pandas.array(list(parts[1]), dtype=parts[0])


def _index_parts(index: Any) -> Parts:
    if type(index).__name__ == "RangeIndex":
        return "range", index.name, index.start, index.stop, index.step
    if type(index).__name__ == "MultiIndex":
        return (
            "multi",
            tuple(index.names),
            tuple(map(_index_parts, index.levels)),
            tuple(map(_array_parts, index.codes)),
        )
    return "flat", index.name, _column_parts(index), getattr(index, "freqstr", None)


def _index(how: str, name: Any, *parts: Any) -> Any:
    pandas = import_module("pandas")
    if how == "range":
        return pandas.RangeIndex(*parts, name=name)
    if how == "multi":
        return pandas.MultiIndex([_index(*each) for each in parts[0]], [_array(*each) for each in parts[1]], names=name)
    values = _column(*parts[0])
    index = pandas.Index(values, dtype=values.dtype, name=name, tupleize_cols=False)
    if parts[1] and not isinstance(index, pandas.PeriodIndex):
        index.freq = parts[1]
    return index


def _series(index: Any, column: Parts, name: Any = None) -> Any:
    values = _column(*column)
    return load("pandas", "Series")(values, index=index, dtype=values.dtype, name=name)


def _fill_series(series: Any, contents: Parts) -> None:
    load("pandas", "Series").__init__(series, _series(_index(*contents[0]), *contents[1:]))


def _frame_contents(frame: Any) -> Parts:
    return _index_parts(frame.index), _index_parts(frame.columns), *(_column_parts(each) for _, each in frame.items())


def _fill_frame(frame: Any, contents: Parts) -> None:
    index, columns = _index(*contents[0]), {number: _series(None, each) for number, each in enumerate(contents[2:])}
    load("pandas", "DataFrame").__init__(frame, columns, index=range(len(index)))
    frame.index, frame.columns = index, _index(*contents[1])


def _timestamp(moment: Any, zone: Any) -> Any:
    stamp = load("pandas", "Timestamp")(moment)
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(zone)


def _image_contents(image: Any) -> Parts:
    info, mode, size, palette, data = load("PIL.Image", "Image").__getstate__(image)
    return tuple(info.items()), mode, size, palette and bytes(palette), data, image.format


def _fill_image(image: Any, contents: Parts) -> None:
    load("PIL.Image", "Image").__setstate__(image, [dict(contents[0]), *contents[1:5]])
    image.format = contents[5]


def _sorted(name: str, *, is_dict: bool = False) -> Mutable:
    def fill(container: Any, contents: Parts) -> None:
        container.clear()
        container.update(contents)

    return Mutable(
        lambda key: load("sortedcontainers", name)(key) if is_dict else load("sortedcontainers", name)(key=key),
        lambda container: tuple(container.items() if is_dict else container),
        fill,
        lambda container: (container.key,),
        derived=is_dict,
    )


LIBRARIES: dict[str, Immutable | Mutable] = {
    "numpy.ndarray": Mutable(_empty_array, _array_contents, _fill_array, _array_form, derived=True),
    "numpy.view": Immutable(lambda view: view_parts(view) or (), _view),
    "numpy.MaskedArray": Immutable(
        lambda array: (array.data, array.mask), lambda data, mask: load("numpy.ma", "array")(data, mask=mask)
    ),
    "numpy.MaskedConstant": Immutable(lambda value: (), lambda: load("numpy.ma", "masked")),
    "numpy.generic": Immutable(lambda value: _array_parts(value.__array__()), lambda *parts: _array(*parts)[()]),
    "numpy.str_": Immutable(lambda value: (value.item(),), lambda text: load("numpy", "str_")(text)),
    "numpy.bytes_": Immutable(lambda value: (value.item(),), lambda text: load("numpy", "bytes_")(text)),
    "numpy.dtype": Immutable(lambda dtype: (_describe(dtype),), _dtype),
    "pandas.Index": Immutable(_index_parts, _index),
    "pandas.Series": Mutable(
        lambda: load("pandas", "Series")(),
        lambda series: (_index_parts(series.index), _column_parts(series), series.name),
        _fill_series,
        derived=True,
    ),
    "pandas.DataFrame": Mutable(lambda: load("pandas", "DataFrame")(), _frame_contents, _fill_frame, derived=True),
    "pandas.ExtensionArray": Immutable(
        lambda values: _column_parts(load("pandas", "Series")(values)), lambda *parts: _series(None, parts).array
    ),
    "pandas.Timestamp": Immutable(lambda stamp: (stamp.to_datetime64(), stamp.tz), _timestamp),
    "pandas.Timedelta": Immutable(
        lambda span: (span.to_timedelta64(),), lambda span: load("pandas", "Timedelta")(span)
    ),
    "pandas.Period": Immutable(
        lambda period: (period.ordinal, period.freqstr),
        lambda ordinal, frequency: load("pandas", "Period")(ordinal=ordinal, freq=frequency),
    ),
    "pandas.Interval": Immutable(
        lambda each: (each.left, each.right, each.closed), lambda *parts: load("pandas", "Interval")(*parts)
    ),
    "pandas.NAType": Immutable(lambda value: (), lambda: load("pandas", "NA")),
    "pandas.NaTType": Immutable(lambda value: (), lambda: load("pandas", "NaT")),
    "PIL.Image": Mutable(lambda: load("PIL.Image", "Image")(), _image_contents, _fill_image, derived=True),
    "sortedcontainers.SortedList": _sorted("SortedList"),
    "sortedcontainers.SortedSet": _sorted("SortedSet"),
    "sortedcontainers.SortedDict": _sorted("SortedDict", is_dict=True),
}
