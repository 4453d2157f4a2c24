"""Reading several tables as the parts of one tensor, each with its own options or as a model's was read."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import pandas as pd

from swiftdask.io.stacking import Stack, has_window, with_parts_of
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.parts import STACKED_MODE, Part, parts_of
from swiftdask.tensor.shards import LazyDict
from swiftdask.tensor.sparse_tensor import SparseTensor

# These are dicts by column already, and a part may be named as its column is.
_BY_COLUMN = ("split", "min_count", "date_format")


def described(like: Any) -> tuple[dict[str, Any], tuple[str, ...], Mapping[str, pd.Index]]:
    """Return the attributes, the modes and the labels of a fitted model or a tensor."""
    if isinstance(like, Tensor):
        return like.attrs, like.modes, like.labels
    if not hasattr(like, "attrs_"):
        raise ValueError(f"like must be a fitted model or a tensor, not this {type(like).__name__}.")
    return like.attrs_, like.modes_, like.labels_


def read_parts(sources: Mapping[str, Any], given: Mapping[str, Any], read: Callable[..., Tensor]) -> Tensor:
    """Read each of `sources` with its share of the `given` options, and stack them."""
    options = {name: option for name, option in given.items() if option is not None}
    like, unobserved = options.pop("like", None), options.pop("unobserved", None)
    attrs, modes, labels = ({}, (), LazyDict({})) if like is None else described(like)
    earlier = parts_of(labels[modes[STACKED_MODE]], attrs) if attrs else {}
    if like is not None and (unknown := [name for name in sources if name not in earlier]):
        raise ValueError(
            f"The earlier data have no part {unknown[0]!r}. They have {', '.join(earlier) or 'none'}."
        )
    if not all(isinstance(name, str) and not _is_column(source) for name, source in sources.items()):
        raise ValueError(
            "A dict gives a table for each part, by its name. Make a DataFrame of a dict of columns."
        )

    tensors = {}
    for name in [name for name in earlier or sources if name in sources]:
        own = _options_of(name, options, [*sources, *earlier], earlier)
        try:
            own_like = _template(earlier[name], modes) if earlier else None
            tensors[name] = (
                sources[name]
                if isinstance(sources[name], Tensor)
                else read(sources[name], like=own_like, **own)
            )
        except ValueError as error:
            raise ValueError(f"The part {name}: {error}") from error
    if unobserved is None:
        unobserved = [name for name in tensors if earlier and not earlier[name].zero_if_absent]
    stacked = Stack.of(tensors, unobserved).in_memory()
    return with_parts_of(stacked, earlier) if earlier else stacked


def _is_column(source: Any) -> bool:
    """Say whether a value of a dict is a column of a table, rather than a table."""
    is_list = isinstance(source, list | tuple) and not any(
        hasattr(item, "columns") or "." in str(item) for item in source
    )
    return is_list or getattr(source, "ndim", None) == 1


def _options_of(
    name: str, options: Mapping[str, Any], names: Collection[str], earlier: Mapping[str, Part]
) -> dict[str, Any]:
    """Return a part's options. One that only some `earlier` parts were read with is for those alone."""
    own = {}
    for option, value in options.items():
        if option not in _BY_COLUMN and isinstance(value, Mapping) and value and value.keys() <= {*names}:
            own[option] = value.get(name)
        elif (
            name in (users := [key for key, part in earlier.items() if _was_given(option, part.attrs)])
            or not users
        ):
            own[option] = value
    return own


def _was_given(option: str, attrs: Mapping[str, Any]) -> bool:
    tables = set(attrs.get("side_tables", ()))
    if option in ("observed", "missing"):
        return bool(tables & {"observed", "missing"})
    return has_window(attrs) if option == "window" else option in tables


def _template(part: Part, modes: tuple[str, ...]) -> Tensor:
    """Return a tensor without samples that was read as a part was."""
    own = (modes[0], part.column, *modes[2:])
    shape = (0, len(part.labels), *[0] * len(modes[2:]))
    return SparseTensor([], [], shape, modes=own, labels={part.column: part.labels}, attrs=part.attrs)
