"""How new samples join a store: the labels and the attributes of the two together.

An append gives the tensor that one reading of all the tables would, but for the order of the samples. Where
that cannot be had from what the store has kept, it is refused.
"""

import contextlib
from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from swiftdask.io.released import current_options
from swiftdask.io.stores.segments import Placement
from swiftdask.io.tables.labels import folded
from swiftdask.io.tables.ledger import Ledger
from swiftdask.io.tables.modes import in_one_type, labels_of_all, mode_as_read
from swiftdask.io.tables.options import ReadOptions, split_bin
from swiftdask.io.tables.zones import NO_ZONE, StatedZones
from swiftdask.native.arrays import Array
from swiftdask.tensor.labels import is_labelled, listing, locate, locate_exactly, plain
from swiftdask.tensor.shards import Sharded, stored

_START_AGAIN = "ingest all the tables again with overwrite=True (--force)"
_FOR_EMPTY_CELLS = ("skip_empty_values", "empty_as_zero", "absent_as_zero")
_LEAVING_OUT = ("totals", "annotations")


class Side(NamedTuple):
    """The store, or the new samples: labels by mode, of which the samples' may be in shards, and attrs."""

    labels: Mapping[str, Any]
    attrs: Mapping[str, Any]

    @property
    def shape(self) -> list[int]:
        """The length of each mode."""
        return [len(stored(self.labels, mode)) for mode in self.labels]

    @property
    def has_own_ledger(self) -> bool:
        """Whether the ledger describes this tensor. A selection keeps that of the whole reading."""
        return "ledger" in self.attrs and list(self.attrs.get("shape", self.shape)) == self.shape


def joined(store: Side, new: Side) -> tuple[Side, Placement, Placement]:
    """Return the store with the new samples, and where the old and the new then lie in it."""
    if "parts" in store.attrs or "parts" in new.attrs:
        raise ValueError(
            "A stacked store cannot be appended to. Append to the store of each part, and stack them again."
        )
    if list(new.labels) != list(store.labels):
        raise ValueError(
            f"The store's modes are {', '.join(store.labels)}, but the new data's are "
            f"{', '.join(new.labels)}. Read the data with the store's modes, in their order."
        )
    are_tables = "read" in store.attrs and "read" in new.attrs
    attrs = {name: held for name, held in new.attrs.items() if name != "window"} | dict(store.attrs)
    if are_tables:
        attrs["read"] = _joined_options(store, new)
        attrs |= _joined_zones(store, new).as_attrs()
        _check_left_out(store, new)
    first, *others = store.labels
    samples = _joined_samples(stored(store.labels, first), stored(new.labels, first), first, attrs)
    indexes, old_positions, new_positions = zip(
        *(_joined_labels(store.labels[m], new.labels[m], m, attrs, are_tables=are_tables) for m in others),
        strict=True,
    )
    whole = Side(dict(zip(store.labels, [samples, *indexes], strict=True)), attrs)
    _check_rare_labels(store, new, whole)
    if are_tables:
        _check_wide_columns(store, new, whole)

    ledger = Ledger.total([Ledger.from_attrs(side.attrs) for side in (store, new)]).as_attrs()
    ledger["shape"] = whole.shape
    attrs = {name: held for name, held in attrs.items() if name not in ledger}
    if least := {**new.attrs.get("min_count", {}), **store.attrs.get("min_count", {})}:
        attrs["min_count"] = least
    return (
        whole._replace(attrs=attrs | ledger if store.has_own_ledger and new.has_own_ledger else attrs),
        Placement(range(store.shape[0]), old_positions),
        Placement(range(store.shape[0], len(samples)), new_positions),
    )


def _joined_options(store: Side, new: Side) -> dict[str, Any]:
    """Return the options of the store's reading. Refuse new samples whose cells mean something else."""
    ours, theirs = (_meaning(side.attrs) for side in (store, new))
    for name in (name for name in ours if name in theirs and ours[name] != theirs[name]):
        if name == "reach":
            raise ValueError(
                "Without a window, open spans and the time outside missing ones reach to the first and last "
                "periods of each reading, and those of the new samples differ from the store's. "
                f"Give a window (--window), and {_START_AGAIN}."
            )
        if name == "origin":
            which = "an" if ours[name] else "no"
            raise ValueError(f"The store was read with {which} origin, and so must its new samples be.")
        raise ValueError(
            f"The store was read with {name}={ours[name]!r}, and so must its new samples be. "
            "Ingest them with append=True and without that option, which reads them as the store's were. "
            f"To change it, {_START_AGAIN}."
        )
    read, settled = dict(store.attrs["read"]), new.attrs["read"]
    if read.get("decimal") is None or (
        read.get("decimal_in_doubt") and read["decimal"] == settled["decimal"]
    ):
        read["decimal_in_doubt"] = settled.get("decimal_in_doubt", False)
    for name, held in read.items():
        if name in _LEAVING_OUT and held and settled.get(name):
            read[name] = list(dict.fromkeys([*held, *settled[name]]))
        # The new files may show or need what the store's did not, such as a decimal mark.
        elif held is None or (name in (*_FOR_EMPTY_CELLS, *_LEAVING_OUT) and settled.get(name)):
            read[name] = settled.get(name)
    return read


def _meaning(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Return what decides the meaning of a reading's cells, unlike the options that describe its files.

    An option that can have had no effect on the cells is left out, so that the other side may choose it.
    """
    read, tables = current_options(attrs["read"]), set(attrs.get("side_tables", ()))
    options, is_current = ReadOptions.of(**read), read == attrs["read"]
    names = ["modes", "value", "aggregate", "wide", "split", "timezone", "first_year"]
    # Without any of these, an empty cell is refused, so the table had none.
    for_empty_cells = _FOR_EMPTY_CELLS if options.wide else _FOR_EMPTY_CELLS[:2]
    names += for_empty_cells if any(getattr(options, name) for name in for_empty_cells) else ()
    names += ["dated_by", "undated"] if is_current else []
    meaning = {name: getattr(options, name) for name in names}
    meaning |= {
        "on": sorted(key.partition("=")[0] for key in options.on),
        "ignore_case": [mode.name for mode in options.table_modes if options.ignores_case(mode.column)],
        "origin": "origin" in tables,
    }
    if is_current or tables:  # The rules that earlier releases took for granted concern only side tables.
        meaning |= {name: getattr(options, name) for name in ("whole_periods", "literal_times")}
        meaning["along"] = options.time_mode.spec
    if is_current or "origin" in tables:  # Earlier releases recorded a window only with an origin.
        meaning["window"] = list(attrs.get("window") or read["window"]) or None
    if tables - {"origin"}:
        meaning |= {"reach": attrs.get("reach"), "exposure_unit": options.exposure_unit}
    return meaning


def _check_left_out(store: Side, new: Side) -> None:
    """Refuse a label that one side keeps, and that the other leaves out as a total or an annotation."""
    for name, (side, other) in product(_LEAVING_OUT, [(store, new), (new, store)]):
        ours, theirs = (set(map(str, own.attrs["read"].get(name) or ())) for own in (side, other))
        for mode in other.labels if ours - theirs else ():
            for part in Sharded.of(stored(other.labels, mode)).parts():
                if len(kept := part[part.astype("str").isin(ours - theirs)]):
                    raise ValueError(
                        f"The store and the new samples differ in {name}, so only one of them would keep "
                        f"{listing(kept)}. Give the store's {name}, or {_START_AGAIN}."
                    )


def _joined_zones(store: Side, new: Side) -> StatedZones:
    """Return the zones that both sides state. Refuse them unless one reading would take each side's clock."""
    ours, theirs = (StatedZones.from_attrs(side.attrs) for side in (store, new))
    both = StatedZones(ours.data | theirs.data, ours.others | theirs.others)
    options = ReadOptions.of(**current_options(store.attrs["read"]))
    has_origin = "origin" in store.attrs.get("side_tables", ())
    with contextlib.suppress(ValueError):
        whole, used = both.clock(options, has_origin=has_origin), set[str]()
        for zones in ours, theirs:
            # A side without events has no clock, so its side tables were taken as they are written.
            used |= {own} if (own := zones.clock(options, has_origin=has_origin)) else zones.others
        if whole is None or used <= {whole, NO_ZONE}:
            return both
    raise ValueError(
        "The store's times and the new ones do not state the same time zone, so they would meet their "
        "origins, spans or window by different clocks. Write all the times alike, or give the data's zone as "
        f"timezone (--timezone), and {_START_AGAIN}."
    )


def _check_rare_labels(store: Side, new: Side, whole: Side) -> None:
    """Refuse to bring back a label whose rows one side has left out as rare, or may have."""
    for number, mode in list(enumerate(whole.labels))[1:]:
        thinned = [
            side
            for side in (store, new)
            if mode in side.attrs.get("min_count", {})
            and ("ledger" not in side.attrs or Ledger.from_attrs(side.attrs).rows["rare_labels"])
        ]
        is_counted_apart = len(thinned) == 2 and new.has_own_ledger
        if is_counted_apart or any(side.shape[number] < whole.shape[number] for side in thinned):
            raise ValueError(
                f"min_count has left out labels of {mode} that may not be rare in all the data together, "
                "and their rows would be missing for some samples. Append only labels that the store has, "
                f"without min_count (--min-count), or {_START_AGAIN}."
            )


def _check_wide_columns(store: Side, new: Side, whole: Side) -> None:
    """Refuse cells of a wide table that neither side has, which would become zeros that nobody observed."""
    read = current_options(store.attrs["read"])
    if not read.get("wide") or read.get("empty_as_zero") or read.get("absent_as_zero"):
        return
    columns = [split_bin(spec)[0] for spec in read["modes"]]
    for number, mode in list(enumerate(whole.labels))[1:]:
        is_lacking = min(store.shape[number], new.shape[number]) < whole.shape[number]
        if is_lacking and read["wide"] in (columns[0], columns[number]):
            raise ValueError(
                f"The store's wide table and the new one differ in the labels of {mode}, and cells that "
                f"one lacks would count as zeros. Instead, {_START_AGAIN}, and with skip_empty_values "
                "(--skip-empty-values) if they were not observed, or absent_as_zero (--absent-as-zero)."
            )


def _joined_samples(old: Any, new: Any, mode: str, attrs: Mapping[str, Any]) -> pd.Index | Sharded:
    """Return the old samples' labels and then the new. Either is an index or is in shards."""
    if not _are_labelled(old, new, mode):
        return pd.RangeIndex(len(old) + len(new), name=mode)
    old, new = Sharded.of(old), Sharded.of(new)
    given = new.load()
    added = _in_type_of(given, old[:0].load(), mode)
    keys = _keys(added, mode, attrs)
    for part in old.parts():
        if (is_repeat := locate_exactly(_keys(part, mode, attrs), keys) >= 0).any():
            tables = " or ".join(attrs.get("side_tables", ()))
            also = (
                tables and f" A sample in {tables} counts even without events, so leave them out there too."
            )
            raise ValueError(
                f"The store already holds the {mode} {listing(part[is_repeat])}, and only new samples can be "
                "appended. Leave them out, or write the whole tensor again with overwrite=True (--force)."
                + also
            )
    return Sharded([*old.shards, *(new if added is given else Sharded.of(added)).shards])


def _joined_labels(
    old: pd.Index, new: pd.Index, mode: str, attrs: Mapping[str, Any], *, are_tables: bool
) -> tuple[pd.Index, range | Array, range | Array]:
    """Return the labels of both, and where those of each lie in them. Labels that were in order stay so."""
    if not _are_labelled(old, new, mode):
        return pd.RangeIndex(max(len(old), len(new)), name=mode), range(len(old)), range(len(new))
    is_as_read = (are_tables or old.dtype == "str") and labels_of_all([old], mode, attrs).equals(old)
    if are_tables:
        old, new = in_one_type([old, new])
    find = locate_exactly if are_tables else locate
    found = find(_keys(new, mode, attrs), _keys(old, mode, attrs)).astype(np.int64)
    if not pd.Index(found[found >= 0]).is_unique:
        raise ValueError(f"Several new labels of {mode} stand for one of the store's. Spell each in one way.")
    both = old if (found >= 0).all() else old.append(_in_type_of(new[found < 0], old, mode))
    found[found < 0] = np.arange(len(old), len(both))
    labels = both
    places: Array = np.arange(len(both))
    if is_as_read:
        labels = labels_of_all([both], mode, attrs)
        places = locate_exactly(both, labels)
    elif old.is_monotonic_increasing and (both.dtype == "category") == (old.dtype == "category"):
        with contextlib.suppress(TypeError):  # Labels of mixed types have no order.
            order = both.argsort()
            labels, places = both[order], np.argsort(order)
    return labels.rename(mode), places[: len(old)], places[found]


def _keys(labels: pd.Index, mode: str, attrs: Mapping[str, Any]) -> pd.Index:
    """Return labels as they are compared. Where case is ignored, the store keeps its own spelling."""
    ignores_case = ReadOptions.of(**attrs.get("read", {})).ignores_case(mode_as_read(mode, attrs).column)
    return folded(labels) if ignores_case and labels.dtype == "str" else plain(labels)


def _are_labelled(old: Any, new: Any, mode: str) -> bool:
    if is_labelled(old) != is_labelled(new):
        has, lacks = ("store", "new data") if is_labelled(old) else ("new data", "store")
        raise ValueError(f"The {has} has labels for {mode}, but the {lacks} has none. Give both labels.")
    return is_labelled(old)


def _in_type_of(new: pd.Index, old: pd.Index, mode: str) -> pd.Index:
    """Return labels in the type of others, provided that they are then still spelt the same."""
    dtype = plain(old).dtype
    if new.dtype in (old.dtype, dtype) or (new.dtype.kind == dtype.kind and dtype.kind in "iuf"):
        return new
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if (converted := plain(new).astype(dtype)).astype("str").equals(new.astype("str")):
            return converted
    raise ValueError(
        f"The store's labels of {mode} are of type {dtype}, but new ones such as {listing(new)} are of type "
        f"{new.dtype}. Read the new data as the store's was read."
    )
