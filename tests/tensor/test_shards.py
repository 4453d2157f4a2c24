import numpy as np
import pandas as pd
import pytest

from swiftdask.tensor.shards import LazyDict, LazyList, Sharded, sharded


class Counted:
    def __init__(self, rows):
        self.rows, self.loads = rows, 0

    def __len__(self):
        return len(self.rows)

    def load(self):
        self.loads += 1
        return self.rows


@pytest.fixture
def rows():
    return Sharded(Counted(part) for part in np.split(np.arange(20).reshape(10, 2), [3, 3, 7]))


def loads(rows):
    return [shard.loads for shard in rows.shards]


def test_only_the_shards_that_are_used_are_read(rows):
    assert rows[4:6].load().tolist() == [[8, 9], [10, 11]]
    assert rows.take(np.array([9, 0, 9]))[:, 0].tolist() == [18, 0, 18]
    assert loads(rows) == [1, 0, 1, 1]
    assert rows[5:5].load().shape == (0, 2)


def test_parts_of_other_lengths_read_each_shard_once(rows):
    assert [part[:, 0].tolist() for part in rows.parts([1, 0, 7, 2])] == [
        [0],
        [],
        [*range(2, 16, 2)],
        [16, 18],
    ]
    assert loads(rows) == [1, 1, 1, 1]


def test_containers_load_an_item_when_it_is_first_used(rows):
    factors, labels = LazyList([rows, np.eye(2)]), LazyDict({"a": rows}) | {"b": 1}
    assert (len(factors[:1]), len(factors[1:]), "a" in labels, len(sharded(labels, "a"))) == (1, 1, True, 10)
    assert loads(rows) == [0, 0, 0, 0]
    assert factors[0] is factors[-2]
    assert loads(rows) == [1, 1, 1, 1]


@pytest.mark.parametrize(
    "labels",
    [pd.Index(list("abcde"), dtype=object), pd.CategoricalIndex(list("edcba")), pd.RangeIndex(5, name="p")],
)
def test_labels_keep_their_type(labels):
    pd.testing.assert_index_equal(Sharded.of(labels, 2).load(), labels, exact=True)
