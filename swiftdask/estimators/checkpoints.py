"""The driver's progress, written as a fit goes so that another process can take it up."""

import hashlib
import importlib.metadata
import logging
import math
import reprlib
import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.cluster.errors import ClusterError
from swiftdask.cp.model import CPModel
from swiftdask.estimators.released.checkpoints import implied_memory, under_present_loss
from swiftdask.estimators.storing import CLASSES, write_rows
from swiftdask.io.errors import MissingStoreError, OutputExistsError, StoreError, UnfinishedStoreError
from swiftdask.io.locations import Url, locate
from swiftdask.io.stores.archive import (
    FORMAT_VERSION,
    Archive,
    Draft,
    begin_archive,
    open_archive,
    remove_archive,
    stored_kind,
)
from swiftdask.io.stores.arrays import raw_bytes
from swiftdask.io.stores.encoding import Json, split
from swiftdask.native.arrays import Floats, Indices
from swiftdask.runners.partitioned import Partitioned
from swiftdask.solver.driver import Iterate, Memory, Progress, Step
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.shards import Sharded, sharded, stored

logger = logging.getLogger(__name__)

# Writing takes at most this share of a fit's time, and is not worth doing more often than this.
_TIME_SHARE = 0.03
_LEAST_SECONDS_BETWEEN = 1.0
_RELEASE = importlib.metadata.version("swiftdask")


class Checkpoints:
    """The checkpoint of one fit, at `url`. It holds the last two states, in case the newer is damaged.

    Parameters
    ----------
    url
        A local path or an object-store URL.
    tensor, settings
        What is fitted, and by name everything else that decides the result.
    resume
        Whether to go on from a checkpoint that is there, which is otherwise refused.

    Attributes
    ----------
    first_format
        The format version under which the fit began. A resumed fit keeps that version's defaults, however
        often its checkpoint has been written since.
    pools
        Each label's pool, in the modes that have any. It is None for a new fit, until that has chosen them.
        A resumed fit does not choose again, as rounding could give it other pools than its rows are for.
    """

    def __init__(self, url: Url, tensor: Tensor, settings: Mapping[str, Any], *, resume: bool) -> None:
        self.root, self.modes = locate(url), tensor.modes
        labels = {mode: sharded(tensor.labels, mode) for mode in tensor.modes}
        self._data = {"entries": tensor.fingerprint(), "labels": _summary(labels, "labels")}
        self._settings = {name: _summary(value, name) for name, value in settings.items()}
        self._newest: Json = None
        self._written: tuple[float, ...] = ()  # The times of the newest state, which tell it from all others.
        self._due = time.monotonic() + _LEAST_SECONDS_BETWEEN

        self._archive = archive = self._existing()
        self.first_format: int = (
            archive.contents.get("first_format", archive.version) if archive else FORMAT_VERSION
        )
        self.pools: dict[int, Indices] | None = None
        if archive:
            by_mode = archive.contents.get("pools", {})
            self.pools = {int(mode): archive.decode(pools) for mode, pools in by_mode.items()}
        written_by = archive and (archive.contents.get("release"), archive.version)
        self._is_from_another_release = written_by not in (None, (_RELEASE, FORMAT_VERSION))
        if archive:
            if not resume:
                raise OutputExistsError(
                    f"{self.root} holds the checkpoint of an earlier fit. Go on from it with resume=True "
                    "(--resume on the command line), or delete it to start afresh."
                )
            self._check_same_fit(archive.contents)
        elif resume:
            logger.info("There is no checkpoint at %s yet, so the fit starts from the beginning.", self.root)
        begin_archive(self.root, "checkpoint", overwrite=True).discard()  # Fail now if none can be written.

    @property
    def is_released(self) -> bool:
        """Whether the fit began under format 3 or before, and so keeps the defaults of those."""
        return self.first_format <= 3

    def resume(self, step: Step, place: Callable[[Any], Any] | None) -> Progress | None:
        """Return the progress that `step` goes on from, if any. `place` gives samples' rows to workers."""
        if self._archive is None:
            return None
        progress = self._newest_whole_state(self._archive, step.memory_type)
        if place is not None:
            progress = progress.with_samples(place)
        self._written = progress.seconds
        logger.info("Resuming after iteration %d, from %s", progress.iteration, self.root)
        return under_present_loss(step, progress) if self._is_from_another_release else progress

    def write_when_due(self, progress: Progress) -> None:
        """Observe a fit, and write its progress from time to time."""
        if time.monotonic() >= self._due:
            self.write(progress)

    def write(self, progress: Progress) -> None:
        """Write `progress` now. A failure is logged, and harms neither the fit nor the last checkpoint."""
        if progress.seconds == self._written:
            return
        began = time.monotonic()
        try:
            with begin_archive(self.root, "checkpoint", overwrite=True) as draft:
                shards: list[tuple[Partitioned, Sharded]] = []
                saved = progress.with_samples(partial(_in_shards, draft, shards))
                states = [_write_state(draft, saved), *filter(None, [self._newest])]
                settings = {"release": _RELEASE, "data": self._data, "settings": self._settings}
                pools = {str(mode): draft.encode(of, "pools") for mode, of in (self.pools or {}).items()}
                draft.commit(settings | {"first_format": self.first_format, "pools": pools, "states": states})
            for rows, source in shards:
                rows.saved_as(source)
            self._newest, self._written = states[0], progress.seconds
        except (OSError, StoreError, ClusterError) as error:
            logger.warning("The checkpoint of iteration %d was not written: %s", progress.iteration, error)
        ended = time.monotonic()
        self._due = ended + max((ended - began) / _TIME_SHARE, _LEAST_SECONDS_BETWEEN)

    def _existing(self) -> Archive | None:
        try:
            return open_archive(self.root, "checkpoint")
        except MissingStoreError:
            return None
        except UnfinishedStoreError:
            if stored_kind(self.root) is None and any(n.startswith("data-") for n in self.root.names()):
                raise  # States without a manifest are damage, not a first writing that was cut short.
            return None

    def _check_same_fit(self, contents: Json) -> None:
        refusal = f"Cannot resume from {self.root}: its fit had"
        remedy = "Give the same data and settings, or delete the checkpoint to start afresh."
        for part, summary in self._data.items():
            if contents["data"][part] != summary:
                raise StoreError(f"{refusal} other data, with different {part}. {remedy}")
        for name, then in contents["settings"].items():
            now = self._settings.get(name)
            # "auto" may have resolved differently then, so `under_present_loss` compares objectives instead.
            is_open = self._is_from_another_release and (name == "costs" or "auto" in (then, now))
            if not (is_open or _matches(then, now)):
                is_plain = not isinstance(then, dict) and not isinstance(now, dict)
                change = f"was {reprlib.repr(then)} and is {reprlib.repr(now)}" if is_plain else "differs"
                raise StoreError(f"{refusal} other settings: {name} {change}. {remedy}")

    def _newest_whole_state(self, archive: Archive, memory_type: type[Memory]) -> Progress:
        *newer, oldest = archive.contents["states"]
        for self._newest in newer:
            try:
                return _read_state(archive, self._newest, memory_type)
            except StoreError as error:
                logger.warning("Going back to the checkpoint's older state. %s", error)
        self._newest = oldest
        return _read_state(archive, oldest, memory_type)


def remove_checkpoint(url: Url) -> None:
    """Delete the checkpoint at `url`, if there is one."""
    remove_archive(url, "checkpoint")


def _in_shards(draft: Draft, written: list[tuple[Partitioned, Sharded]], rows: Any) -> Any:
    """Return an array as it is, or write the rows that workers hold and add them to those `written`."""
    if not isinstance(rows, Partitioned):
        return rows
    written.append((rows, write_rows(draft, f"rows{len(written)}", rows)))
    return written[-1][1]


def _write_state(draft: Draft, progress: Progress) -> Json:
    iterate, best = progress.iterate, progress.earlier_best
    memory = iterate.memory.to_arrays() | {"start": np.array(progress.start_number)}
    if best is not None:
        weights, factors = best.iterate.model
        memory |= {"best_history": _history(best), "best_scale": np.array(best.iterate.scale)}
        memory |= {"best_weights": weights} | {f"best_factor{m}": factor for m, factor in enumerate(factors)}
    parts = {
        "weights": iterate.model.weights,
        "factors": list(iterate.model.factors),
        "objective": iterate.objective,
        "scale": iterate.scale,
        "memory": memory,
        "history": _history(progress),
    }
    encoded = {name: draft.encode(part, name) for name, part in parts.items()}
    return {"generation": draft.generation, "iteration": progress.iteration, "parts": encoded}


def _history(progress: Progress) -> Floats:
    return np.array([progress.objectives, progress.seconds])


def _read_state(archive: Archive, state: Json, memory_type: type[Memory]) -> Progress:
    parts = {name: archive.decode(part) for name, part in state["parts"].items()}
    modes = range(len(parts["factors"]))
    model = CPModel(parts["weights"], [stored(parts["factors"], mode) for mode in modes])
    arrays = {name: stored(parts["memory"], name) for name in parts["memory"]}
    # Shards are read now only to check them, while the older state can still take the place of this one.
    for value in (model.factors[0], *arrays.values()):
        if isinstance(value, Sharded):
            deque(value.parts(), maxlen=0)

    start_number, best = int(arrays.get("start", 0)), None
    if start_number:
        objectives, seconds = map(tuple, arrays["best_history"].tolist())
        best_model = CPModel(arrays["best_weights"], [arrays[f"best_factor{mode}"] for mode in modes])
        best_iterate = Iterate(best_model, objectives[-1], float(arrays["best_scale"]), Memory())
        best = Progress(best_iterate, objectives, seconds)
    memory = memory_type.from_arrays(implied_memory(model) | arrays, len(modes))
    objectives, seconds = map(tuple, parts["history"].tolist())
    iterate = Iterate(model, parts["objective"], parts["scale"], memory)
    return Progress(iterate, objectives, seconds, start_number, best)


def _summary(value: Any, name: str) -> Json:
    """Return a little JSON that is equal for equal values, whether they are spelt 1 or 1.0, () or []."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Real) and math.isfinite(value):
        return float(value)
    if isinstance(value, list | tuple):
        return [_summary(item, name) for item in value]
    if isinstance(value, Mapping):
        return {"items": _summary(sorted(value.items(), key=lambda item: str(item[0])), name)}
    if isinstance(value, pd.Index | Sharded):
        hasher = hashlib.sha256()
        for labels in Sharded.of(value).parts():
            hasher.update(raw_bytes(pd.util.hash_pandas_object(labels, categorize=False).to_numpy()))
        return {"sha256": hasher.hexdigest()}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        hasher = hashlib.sha256(repr(value.shape).encode())
        hasher.update(raw_bytes(value.astype(np.float64, copy=False)))
        return {"sha256": hasher.hexdigest()}
    kind, parts = split(value, name, classes=CLASSES)
    return {"type": kind} | {key: _summary(part, name) for key, part in parts.items()}


def _matches(then: Json, now: Json) -> bool:
    """Compare summaries, allowing for fields that a cost has gained since the first was made."""
    if isinstance(then, dict) and isinstance(now, dict):
        return all(key in now and _matches(part, now[key]) for key, part in then.items())
    if isinstance(then, list) and isinstance(now, list):
        return len(then) == len(now) and all(map(_matches, then, now))
    return bool(then == now)
