"""The parts of a stacked tensor: tables that lie side by side along its second mode.

That mode's labels are text such as ``drug:aspirin``, and ``attrs["parts"]`` describes each part. Whatever
keeps a tensor's labels and attributes, as views, stores and models do, therefore keeps its parts too.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.native.arrays import Array
from swiftdask.tensor.labels import as_text, is_labelled, listing, plain

STACKED_MODE = 1
SEPARATOR = ":"


@dataclass(frozen=True, eq=False)
class Part:
    """One of the tables of a stacked tensor.

    Attributes
    ----------
    name
        The name by which it is known wherever a mode's name is taken.
    span
        Its indices along the stacked mode.
    labels
        Its own labels, in their own type.
    column
        The name that its second mode had before it was stacked.
    attrs
        Its own attributes, such as how its table was read.
    zero_if_absent
        Whether a sample that its table lacks has zeros in it, rather than being unobserved.
    """

    name: str
    span: range
    labels: pd.Index
    column: str
    attrs: dict[str, Any]
    zero_if_absent: bool = True

    def described(self) -> dict[str, Any]:
        """Return the part's entry in ``attrs["parts"]``."""
        labels = plain(self.labels)
        dtype = str(labels.dtype) if is_labelled(labels) else "range"
        if not _typed(as_text(labels), dtype).equals(labels):
            dtype = "str"
        return {
            "column": self.column,
            "dtype": dtype,
            "ordered": bool(getattr(self.labels, "ordered", False)),
            "zero_if_absent": self.zero_if_absent,
            "attrs": self.attrs,
        }


def stacked_labels(name: str, labels: pd.Index) -> pd.Index:
    """Return what some labels of a part are called along the stacked mode.

    Examples
    --------
    >>> stacked_labels("ward", pd.Index([7, 12])).tolist()
    ['ward:7', 'ward:12']
    """
    return name + SEPARATOR + as_text(plain(labels))


def part_numbers(labels: pd.Index, names: Sequence[str]) -> Array:
    """Return, for each label of a stacked mode, the position of its part among `names`, or else -1."""
    numbers, texts = np.full(len(labels), -1), labels.astype("str")
    for number, name in enumerate(names):
        numbers[texts.str.startswith(name + SEPARATOR)] = number
    return numbers


def parts_of(labels: pd.Index, attrs: Mapping[str, Any]) -> dict[str, Part]:
    """Return the parts of a tensor or a model, given its second mode's labels and its attributes."""
    if not (described := attrs.get("parts")):
        return {}
    numbers = part_numbers(labels, list(described))
    if (is_misplaced := np.diff(numbers, prepend=0) < 0).any():
        raise ValueError(
            f"The label {listing(labels[is_misplaced][:1])} is not among those of one of the parts "
            f"{', '.join(described)}, in that order. Stack the parts again."
        )
    parts, bounds = {}, np.searchsorted(numbers, range(len(described) + 1)).tolist()
    for (name, entry), start, stop in zip(described.items(), bounds, bounds[1:], strict=False):
        own = _typed(labels[start:stop].astype("str").str.removeprefix(name + SEPARATOR), entry["dtype"])
        own = pd.CategoricalIndex(own, own.rename(None), ordered=True) if entry["ordered"] else own
        parts[name] = Part(
            name,
            range(start, stop),
            own.rename(name),
            entry["column"],
            entry["attrs"],
            entry["zero_if_absent"],
        )
    return parts


def _typed(texts: pd.Index, dtype: str) -> pd.Index:
    """Return labels in the type that they had before they were stacked, or as text if they cannot take it."""
    with suppress(TypeError, ValueError, OverflowError, NotImplementedError):
        labels = texts.astype("int64" if dtype == "range" else dtype)
        numbered = pd.RangeIndex(len(labels))
        return numbered if dtype == "range" and labels.equals(numbered) else labels
    return texts


def mode_ranges(
    modes: Sequence[str], shape: Sequence[int], parts: Mapping[str, Part]
) -> dict[str, tuple[int, range]]:
    """Return each mode's position and indices by its name, with the parts in place of a stacked mode."""
    ranges: dict[str, tuple[int, range]] = {}
    for mode, (name, size) in enumerate(zip(modes, shape, strict=True)):
        if parts and mode == STACKED_MODE:
            ranges |= {part.name: (mode, part.span) for part in parts.values()}
        else:
            ranges[name] = mode, range(size)
    return ranges


def mode_range(
    key: str | int, modes: Sequence[str], shape: Sequence[int], parts: Mapping[str, Part]
) -> tuple[int, range]:
    """Return the mode and the indices that a mode's name or position, or a part's name, stands for.

    Examples
    --------
    >>> mode_range(-1, ["patient", "drug"], (5, 3), {})
    (1, range(0, 3))
    """
    if isinstance(key, str) and key in parts:
        return STACKED_MODE, parts[key].span
    mode = _number(key, modes, parts)
    return mode, range(shape[mode])


def settings_by_name(
    given: Any, modes: Sequence[str], parts: Collection[str], default: Any, parameter: str
) -> dict[str, Any]:
    """Return a `parameter`'s value for each mode by name, with the parts in the stacked mode's place.

    `given` is one value for all, or a dict by mode or part. The stacked mode's entry is for its other parts.

    Examples
    --------
    >>> settings_by_name({"drug": 5, 0: 1}, ["stay", "feature"], ["diagnosis", "drug"], "auto", "rho")
    {'stay': 1, 'diagnosis': 'auto', 'drug': 5}
    """
    if not isinstance(given, Mapping):
        given, default = {}, given
    of_modes = {key: value for key, value in given.items() if key not in parts}
    numbered = {_number(key, modes, parts): value for key, value in of_modes.items()}
    if len(numbered) < len(of_modes):
        raise ValueError(f"{parameter} names a mode twice, by name and by position: {list(given)}.")
    named: dict[str, Any] = {}
    for number, mode in enumerate(modes):
        value = numbered.get(number, default)
        is_stacked = bool(parts) and number == STACKED_MODE
        named |= {part: given.get(part, value) for part in parts} if is_stacked else {mode: value}
    return named


def _number(key: str | int, modes: Sequence[str], parts: Collection[str]) -> int:
    if isinstance(key, Integral) and -len(modes) <= int(key) < len(modes):
        return int(key) % len(modes)
    if isinstance(key, str) and key in modes:
        return modes.index(key)
    names = [modes[0], *parts, *modes[STACKED_MODE + 1 :]] if parts else modes
    raise ValueError(
        f"There is no mode {key!r}. The modes{' and parts' * bool(parts)} are {', '.join(names)}."
    )
