"""What must hold after any sequence of reading, appending, slicing, fitting, updating, saving and loading.

The suite tries the same few sequences each time. To search further, set SWIFTDASK_SEQUENCES to a number.
"""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import swiftdask as sd

pytestmark = pytest.mark.filterwarnings("ignore")

SECRET = "secret-"
EVERYONE = [f"{SECRET}{number}" for number in range(60)]
FIRST_DAY = pd.Timestamp("2021-01-01")
CODES = {
    "integers": [2, 9, 10, 11, 100, 7],
    "numbers as text": ["2", "9", "10", "007", "1.5", "x"],
    "weekdays": ["Mon", "Tue", "Wed", "Thu", "Sat", "Sun"],
    "bands": ["0-4", "5-9", "10-14", "15-19", "20-24", "25+"],
    "names": ["aspirin", "Aspirin", "ASPIRIN", "insulin", "Insulin", "zinc"],
}
# A reading may end in the first two of these, and an append in any.
REFUSALS = (
    "No row is left",
    "With origin, a table of times needs",
    "min_count has left out",
    "Without a window, open spans",
)

days = st.integers(0, 200)
events = st.lists(st.tuples(st.integers(0, 5), days, st.integers(1, 4)), min_size=1, max_size=6)
spans = st.tuples(st.integers(-40, 240), st.none() | days)
# Each sample has events, as a code, a day and an amount, a span, as a day and a length, and an origin.
batches = st.lists(st.tuples(events, spans, days), min_size=1, max_size=4)


@dataclass(frozen=True)
class Study:
    """How the tables of one sequence are written and read."""

    codes: list
    bins: str | None
    has_time_mode: bool
    exposure: str
    extent: str | None
    aggregate: str
    min_count: int
    ignore_case: bool

    def time(self, day):
        """Return a day as a date, or without bins as the number of its period."""
        if day is None:
            return None
        return f"{FIRST_DAY + pd.Timedelta(days=day):%Y-%m-%d}" if self.bins else str(day // 20)

    def tables(self, batch, first):
        """Return the tables of some samples, which are numbered from `first`, by their option."""
        names = EVERYONE[first : first + len(batch)]
        own, covered, origins = zip(*batch, strict=True)
        rows = [
            (name, self.codes[code], self.time(day), amount)
            for name, some in zip(names, own, strict=True)
            for code, day, amount in some
        ]
        tables = {"source": pd.DataFrame(rows, columns=["patient", "code", "date", "amount"])}
        option, _, kind = self.exposure.partition(" ")
        if kind:
            columns = {
                "spans": {
                    "patient": names,
                    "start": [self.time(day) for day, _ in covered],
                    "end": [self.time(None if length is None else day + length) for day, length in covered],
                },
                "outage": {"start": [self.time(70)], "end": [self.time(130)]},
                "weights": {"patient": names, "exposure": np.add(origins, 1) / 100},
                "cells": {"patient": names, "code": [self.codes[day % 6] for day in origins]},
            }
            tables[option] = pd.DataFrame(columns[kind])
        if self.extent == "origin":
            tables["origin"] = pd.DataFrame({"patient": names, "origin": list(map(self.time, origins))})
        return tables

    @property
    def options(self):
        time = f"date:{self.bins}" if self.bins else "date"
        options = {"modes": ["patient", "code", *[time] * self.has_time_mode], "value": "amount"}
        options |= {"aggregate": self.aggregate, "min_count": self.min_count, "ignore_case": self.ignore_case}
        if self.extent:
            options["window"] = (-4, 3) if self.extent == "origin" else (self.time(40), self.time(151))
        if self.extent or self.exposure.endswith(("spans", "outage")):
            options["along"] = time
        return options


studies = st.builds(
    Study,
    codes=st.sampled_from(list(CODES.values())),
    bins=st.sampled_from(["month", "week", None]),
    has_time_mode=st.sampled_from([True, True, False]),
    exposure=st.sampled_from(
        ["missing spans", "observed spans", "missing outage", "observed weights", "missing cells", ""]
    ),
    extent=st.sampled_from([None, None, "window", "origin"]),
    aggregate=st.sampled_from(["sum", "sum", "binary"]),
    min_count=st.sampled_from([1, 1, 1, 1, 2]),
    ignore_case=st.booleans(),
)


def weights(X):
    cells = np.indices(X.shape).reshape(X.ndim, -1)
    return np.ones(X.shape) if X.exposure is None else X.exposure.at(cells).reshape(X.shape)


def assert_same(found, expected, *, ignore_case=False):
    """Compare tensors, in which only the samples may be in another order."""
    assert sorted(found.labels["patient"]) == sorted(expected.labels["patient"])
    order = [found.labels["patient"].get_indexer(expected.labels["patient"])]
    for mode in expected.modes[1:]:
        ours, theirs = found.labels[mode], expected.labels[mode]
        if ignore_case and theirs.dtype == "str":  # A store keeps the spellings that it has.
            ours, theirs = ours.str.lower(), theirs.str.lower()
            assert sorted(ours) == sorted(theirs)
        else:
            assert list(ours) == list(theirs)
        order.append(ours.get_indexer(theirs))
    np.testing.assert_array_equal(found.to_dense()[np.ix_(*order)], expected.to_dense())
    np.testing.assert_allclose(weights(found)[np.ix_(*order)], weights(expected))


def cost_of(kind, labels, samples):
    """Return a cost whose table, where it has one, lists samples too."""
    keys = pd.Index([*labels.astype("str"), *samples])
    numbers = np.random.default_rng(0).random((len(keys), 2))
    return {
        "auto": "auto",
        "names": "names",
        "features": sd.costs.Features(pd.DataFrame(numbers, keys.astype("category"))),
        "hierarchy": sd.costs.Hierarchy(pd.DataFrame({"chapter": "all", "group": numbers[:, 0] < 0.5}, keys)),
        "sets": sd.costs.Sets(pd.Series([f"{a:.0f}|{b + 2:.0f}" for a, b in numbers], keys)),
    }[kind]


class Sequences(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.appended, self.samples, self.store, self.model = [], 0, None, None

    def teardown(self):
        shutil.rmtree(self.folder)

    def fresh_path(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    def all_tables(self):
        return {name: pd.concat(batch[name] for batch in self.appended) for name in self.appended[0]}

    def has_data(self):
        return self.store is not None and self.store.nnz > 0

    def data_for_model(self):
        return self.stacked() if self.is_stacked else self.store

    def stacked(self, **options):
        return sd.stack(
            {"all": self.store, "odd": self.store[1::2] if len(self.store) > 1 else self.store}, **options
        )

    @initialize(study=studies, first=batches, second=batches)
    def begin(self, study, first, second):
        self.study = study
        self.append(first, "ingest")
        self.append(second, "ingest")

    @rule(batch=batches, way=st.sampled_from(["ingest", "write_tensor", "to a copy"]))
    def append(self, batch, way):
        tables = self.study.tables(batch, self.samples)
        url = self.store.url if self.store else self.folder / "store"
        if way == "to a copy" and self.store:
            url = sd.write_tensor(self.store, self.fresh_path()).url
        try:
            if way == "write_tensor":
                store = sd.write_tensor(sd.read(**tables, **self.study.options), url, append=True)
            else:
                store = sd.ingest(store=url, **tables, **self.study.options, append=True)
        except ValueError as error:
            if not str(error).startswith(REFUSALS):
                raise
            assert self.store is None or sd.read(self.store.url).sha256 == self.store.sha256
            return
        self.store, self.samples = store, self.samples + len(batch)
        self.appended.append(tables)

        whole = sd.read(**self.all_tables(), **self.study.options)
        assert_same(store, whole, ignore_case=self.study.ignore_case)
        ledger = store.attrs["ledger"]
        assert ledger == whole.attrs["ledger"]
        assert ledger["read"]["rows"] == len(self.all_tables()["source"])
        assert self.study.aggregate == "binary" or ledger["kept"]["sum"] == store.sum()

    @precondition(lambda self: self.appended)
    @rule(seed=st.integers(0, 9))
    def read_shuffled_rows(self, seed):
        tables = self.all_tables()
        shuffled = {name: table.sample(frac=1, random_state=seed) for name, table in tables.items()}
        assert_same(sd.read(**shuffled, **self.study.options), sd.read(**tables, **self.study.options))

    @precondition(lambda self: self.has_data() and len(self.store) > 1)
    @rule(share=st.floats(0, 1))
    def append_slices(self, share):
        cut, url = 1 + int(share * (len(self.store) - 2)), self.fresh_path()
        for part in (self.store[cut:], self.store[:cut].load()):
            again = sd.write_tensor(part, url, append=True)
        assert_same(again, self.store)
        assert again.attrs.get("ledger") in (None, self.store.attrs["ledger"])

    @precondition(has_data)
    @rule()
    def stack_into_a_store(self):
        stored = self.stacked(output=self.fresh_path())
        assert_same(stored, self.stacked())
        np.testing.assert_array_equal(np.sort(stored.part("all").values), np.sort(self.store.values))

    @precondition(has_data)
    @rule(
        kind=st.sampled_from(["auto", "names", "features", "hierarchy", "sets", "poisson"]),
        resolution=st.sampled_from([2, None]),
        is_stacked=st.booleans(),
        prices_samples=st.booleans(),
    )
    def fit(self, kind, resolution, is_stacked, prices_samples):
        self.is_stacked = is_stacked
        self.model = sd.CPAPR(2, max_iter=3, n_jobs=1)
        if kind != "poisson":
            codes = pd.Index(self.study.codes)
            costs = {"all" if is_stacked else "code": cost_of(kind, codes, EVERYONE)}
            if prices_samples:
                costs["patient"] = cost_of("features", codes, EVERYONE)
            self.model = sd.SWIFT(2, costs=costs, resolution=resolution, max_iter=3, n_jobs=1)
        self.model.fit(self.data_for_model())
        self.check_model()

    @precondition(lambda self: self.model)
    @rule()
    def update(self):
        self.model.update(self.data_for_model())
        self.check_model()

    def check_model(self):
        """The model is finite, is the same once loaded, keeps no sample unasked, and ignores their order."""
        X, whole, shared = self.data_for_model(), self.fresh_path(), self.fresh_path()
        assert all(np.isfinite(factor).all() and (factor >= 0).all() for factor in self.model.factors_)
        rows = self.model.transform(X)
        self.model.save(whole)
        self.model.save(shared, samples=False)
        for file in filter(Path.is_file, shared.rglob("*")):
            assert not any(SECRET.encode(coding) in file.read_bytes() for coding in ("utf-8", "utf-32-le"))
        for model, data in [(sd.load_model(whole), X), (sd.load_model(shared), X[::-1])]:
            again = model.transform(data).loc[rows.index]
            np.testing.assert_allclose(again, rows, atol=1e-3 * rows.to_numpy().max())


TestSequences = Sequences.TestCase
TestSequences.settings = settings(
    max_examples=int(os.environ.get("SWIFTDASK_SEQUENCES", "10")),
    stateful_step_count=8,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
